//! Each controller's temperature.

use crate::{
    model::{Interval, Signal},
    source::{block::devices, clock::Clock, sysfs},
};

pub fn read_temperatures(found: &mut Interval, clock: Clock) {
    const FREEZING_MILLIKELVIN: i64 = 273_150;
    for (id, controller) in devices::controllers() {
        let monitors = sysfs::children(&controller)
            .into_iter()
            .filter(|path| sysfs::file_name(path).starts_with("hwmon"));
        let mut live =
            monitors.filter(|_| sysfs::attribute(&controller, "state").as_deref() == Some("live"));
        if let Some(millicelsius) =
            live.find_map(|monitor| sysfs::number::<i64>(&monitor, "temp1_input"))
        {
            let millikelvin = (millicelsius + FREEZING_MILLIKELVIN).max(0) as u64;
            found.samples.push(clock.gauge(Signal::TemperatureMillikelvin(id), millikelvin));
        }
    }
}
