//! Series in Prometheus's text format, capped in number, which expire when they have nothing to count.

use std::{collections::BTreeMap, fmt::Write};

use crate::{model::Histogram, render::units};

/// In nanoseconds. A value within 1.6% of a bound may count on its other side.
const BOUNDS_NS: [u64; 20] = [
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    25_000_000,
    50_000_000,
    100_000_000,
    250_000_000,
    500_000_000,
    1_000_000_000,
    2_500_000_000,
    5_000_000_000,
    10_000_000_000,
    30_000_000_000,
];
const LONGEST_VALUE: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    /// Without `stallscope_`.
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
}

/// As they stand between the braces.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(String);

impl Labels {
    /// An empty value is written too, or Prometheus would fill in the agent's own pod.
    pub fn and(mut self, name: &str, value: &str) -> Self {
        let text = units::fit(&units::printable(value), LONGEST_VALUE);
        let comma = if self.0.is_empty() { "" } else { "," };
        _ = write!(self.0, "{comma}{name}=\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        self
    }

    fn braced(&self) -> String {
        if self.0.is_empty() { String::new() } else { format!("{{{}}}", self.0) }
    }
}

#[derive(Default)]
struct Series {
    /// Or a histogram's sum.
    value: f64,
    /// Up to each bound, and past the last.
    counts: [u64; BOUNDS_NS.len() + 1],
    touched_ns: u64,
}

pub struct Registry {
    metrics: BTreeMap<Metric, BTreeMap<Labels, Series>>,
    most_series: usize,
    expiry_ns: u64,
    now_ns: u64,
    pub overflows: u64,
}

impl Metric {
    fn series_for_each_label_set(self) -> usize {
        if self.kind == Kind::Histogram { BOUNDS_NS.len() + 3 } else { 1 }
    }
}

impl Registry {
    pub fn new(most_series: usize, expiry_ns: u64) -> Self {
        Self { metrics: BTreeMap::new(), most_series, expiry_ns, now_ns: 0, overflows: 0 }
    }

    /// Gauges last for one interval. The others last while they are added to.
    pub fn begin_interval(&mut self, start_ns: u64, end_ns: u64) {
        self.now_ns = end_ns;
        for (metric, all) in &mut self.metrics {
            all.retain(|_, series| {
                metric.kind != Kind::Gauge
                    && start_ns.saturating_sub(series.touched_ns) < self.expiry_ns
            });
        }
    }

    fn series(&mut self, metric: Metric, mut labels: Labels) -> &mut Series {
        let all = self.metrics.entry(metric).or_default();
        // One place is kept for the overflow, so that sums stay exact.
        if !all.contains_key(&labels)
            && (all.len() + 2) * metric.series_for_each_label_set() > self.most_series
        {
            labels = Labels::default().and("overflow", "true");
            self.overflows += 1;
        }
        let series = all.entry(labels).or_default();
        series.touched_ns = self.now_ns;
        series
    }

    pub fn add(&mut self, metric: Metric, labels: Labels, amount: f64) {
        self.series(metric, labels).value += amount;
    }

    pub fn set(&mut self, metric: Metric, labels: Labels, value: f64) {
        self.series(metric, labels).value = value;
    }

    pub fn observe(&mut self, metric: Metric, labels: Labels, times_ns: &Histogram) {
        if times_ns.buckets.is_empty() {
            return;
        }
        let series = self.series(metric, labels);
        series.value += times_ns.sum as f64 / 1e9;
        for (ns, count) in times_ns.values() {
            series.counts[BOUNDS_NS.partition_point(|bound_ns| *bound_ns < ns)] += count;
        }
    }

    pub fn series_count(&self) -> usize {
        let metrics = self.metrics.iter();
        metrics.map(|(metric, all)| all.len() * metric.series_for_each_label_set()).sum()
    }

    pub fn text(&self) -> String {
        let mut bounds = Vec::from(BOUNDS_NS.map(|ns| (ns as f64 / 1e9).to_string()));
        bounds.push("+Inf".into());
        let mut text = String::new();
        let in_use = self.metrics.iter().filter(|(_, all)| !all.is_empty());
        for (Metric { name, kind, help }, all) in in_use {
            let type_name = ["counter", "gauge", "histogram"][*kind as usize];
            _ = writeln!(text, "# HELP stallscope_{name} {help}");
            _ = writeln!(text, "# TYPE stallscope_{name} {type_name}");
            let mut line = |suffix: &str, labels: &Labels, value: f64| {
                _ = writeln!(text, "stallscope_{name}{suffix}{} {value}", labels.braced())
            };
            for (labels, series) in all {
                if *kind != Kind::Histogram {
                    line("", labels, series.value);
                    continue;
                }
                let mut count = 0;
                for (bound, own) in bounds.iter().zip(series.counts) {
                    count += own;
                    line("_bucket", &labels.clone().and("le", bound), count as f64);
                }
                line("_sum", labels, series.value);
                line("_count", labels, count as f64);
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READS: Metric = Metric { name: "reads_total", kind: Kind::Counter, help: "Reads." };

    fn pod(name: &str) -> Labels {
        Labels::default().and("pod", name)
    }

    #[test]
    fn past_the_cap_series_are_summed_and_idle_ones_make_room() {
        let mut registry = Registry::new(3, 10);
        ["a", "b", "c", "d", "a"].iter().for_each(|name| registry.add(READS, pod(name), 1.0));
        let samples = |registry: &Registry| {
            let text = registry.text().replace("stallscope_reads_total", "");
            Vec::from_iter(text.lines().skip(2).map(str::to_owned))
        };
        assert_eq!(
            samples(&registry),
            [r#"{overflow="true"} 2"#, r#"{pod="a"} 2"#, r#"{pod="b"} 1"#]
        );
        registry.begin_interval(5, 6);
        registry.add(READS, pod("a"), 1.0);
        registry.begin_interval(10, 11);
        registry.add(READS, pod("c"), 1.0);
        assert_eq!(samples(&registry), [r#"{pod="a"} 3"#, r#"{pod="c"} 1"#]);
    }

    #[test]
    fn a_name_stays_within_its_label() {
        assert_eq!(pod("a\"} 1\nb\\").braced(), r#"{pod="a\"} 1\\nb\\"}"#);
    }
}
