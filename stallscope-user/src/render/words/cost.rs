//! Amounts of money, and what stalls cost.

use crate::{query::Cost, render::units};

impl Cost {
    pub fn money(&self, amount: f64) -> String {
        let number = match amount.abs() {
            100.0.. => format!("{amount:.0}"),
            0.0 | 0.01.. => format!("{amount:.2}"),
            _ => format!("{amount:.4}"),
        };
        if self.currency.starts_with(char::is_alphabetic) {
            format!("{number} {}", self.currency)
        } else {
            format!("{}{number}", self.currency)
        }
    }

    pub fn per_day(&self) -> String {
        units::or_dash(self.stalled_per_day, |amount| self.money(amount))
    }

    pub fn sentence(&self) -> String {
        let price = self.money(self.gpu_hour);
        let Some(((stalled, per_day), [lowest, highest])) =
            self.stalled.zip(self.stalled_per_day).zip(self.stalled_per_day_range)
        else {
            return format!("At {price} a GPU-hour, the cost is not known: no job has a verdict.");
        };
        let rest = match self.jobs_left_out {
            0 => String::new(),
            count => {
                format!(" That leaves out {} with no verdict.", units::plural(count as u64, "job"))
            }
        };
        let [stalled, per_day, lowest, highest] =
            [stalled, per_day, lowest, highest].map(|amount| self.money(amount));
        format!(
            "At {price} a GPU-hour, stalls cost {per_day} a day ({lowest} to {highest}), and cost {stalled} in this time.{rest}"
        )
    }
}
