//! The arithmetic of a heatmap, for the live view and the text alike.

use super::units;
use crate::model::Histogram;

pub const SHADES: [char; 4] = ['░', '▒', '▓', '█'];

/// A logarithmic latency axis from one power of ten to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LatencyAxis {
    lowest_decade: u32,
    pub decades: u32,
}

impl LatencyAxis {
    pub fn covering<'a>(histograms: impl Iterator<Item = &'a Histogram>) -> Self {
        let extremes =
            histograms.filter_map(|histogram| Some((histogram.values().next()?.0, histogram.max)));
        let (fastest_ns, slowest_ns) = extremes
            .reduce(|(low, high), (min, max)| (low.min(min), high.max(max)))
            .unwrap_or((100_000, 1_000_000));
        let lowest_decade = fastest_ns.max(100).ilog10();
        let decades = (slowest_ns.max(1).ilog10() + 1).saturating_sub(lowest_decade).max(2);
        Self { lowest_decade, decades }
    }

    /// Counts from the bottom.
    fn band(self, ns: u64, bands: usize) -> usize {
        let height =
            ((ns as f64).log10() - f64::from(self.lowest_decade)) / f64::from(self.decades);
        ((height * bands as f64) as usize).min(bands - 1)
    }

    /// Adds a histogram to one column's bands.
    pub fn spread(self, histogram: &Histogram, weight: f64, bands: &mut [f64]) {
        for (ns, count) in histogram.values() {
            bands[self.band(ns, bands.len())] += count as f64 * weight;
        }
    }

    /// The power of ten, if any, that lies in each of `rows`, from the top.
    pub fn labels(self, rows: usize) -> Vec<Option<String>> {
        let mut labels = vec![None; rows];
        for decade in 0..self.decades as usize {
            let row = rows - 1 - decade * rows / self.decades as usize;
            labels[row].get_or_insert_with(|| self.label(decade as u32));
        }
        labels
    }

    pub fn range(self) -> String {
        format!("{} to {}", self.label(0), self.label(self.decades))
    }

    fn label(self, decade: u32) -> String {
        units::time_ns(10u64.saturating_pow(self.lowest_decade + decade))
    }
}

/// Which of `levels` a count gets. Logarithmic, so that one slow request still shows.
pub fn level(count: f64, most: f64, levels: usize) -> Option<usize> {
    let height = count.max(1.0).ln() / most.max(2.0).ln();
    (count > 0.0).then(|| ((height * levels as f64) as usize).min(levels - 1))
}

/// One of `rows` of a bar that is `share` high, counted from the bottom.
pub fn bar(share: f64, row: usize, rows: usize) -> char {
    const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    match (((share * (8 * rows) as f64).round() as usize).saturating_sub(8 * row).min(8), row) {
        // Idle is a measurement, unlike a blank.
        (0, 0) => '_',
        (eighths, _) => EIGHTHS[eighths],
    }
}

/// A time axis for columns that start at `first`, with a tick at round times. The `marked`
/// columns are left free of labels.
pub fn time_axis(first: i64, columns: usize, column_ns: u64, marked: &[usize]) -> String {
    const STEPS_S: [u64; 13] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 21_600];
    let steps_ns = STEPS_S.map(|seconds| seconds * 1_000_000_000);
    let step_ns =
        steps_ns.into_iter().find(|step_ns| step_ns / column_ns >= 8).unwrap_or(16 * column_ns);
    let mut axis = String::new();
    for column in 0..columns {
        let tick_ns = u64::try_from(first + column as i64).ok().and_then(|index| {
            Some((index * column_ns).next_multiple_of(step_ns))
                .filter(|&at_ns| at_ns < (index + 1) * column_ns)
        });
        let label = tick_ns.map(|at_ns| format!("┴{} ", units::clock(at_ns)));
        let fits = |label: &&str| {
            let covered = column..column + label.chars().count();
            covered.end <= columns && !marked.iter().any(|mark| covered.contains(mark))
        };
        if axis.chars().count() == column {
            axis += label.as_deref().filter(fits).unwrap_or("─");
        }
    }
    axis
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_lands_in_the_row_of_its_label() {
        let histogram: Histogram = [105_000, 10_500_000, 10_500_000].into_iter().collect();
        let axis = LatencyAxis::covering([&histogram].into_iter());
        let mut bands = [0.0; 6];
        axis.spread(&histogram, 1.0, &mut bands);
        assert_eq!(bands, [1.0, 0.0, 0.0, 0.0, 2.0, 0.0]);
        let labels = axis.labels(6);
        assert_eq!(
            labels.iter().map(Option::as_deref).collect::<Vec<_>>(),
            [None, Some("10ms"), None, Some("1ms"), None, Some("100µs")]
        );
    }

    #[test]
    fn one_request_among_a_million_is_visible() {
        assert_eq!([0.0, 1.0, 1e6].map(|count| level(count, 1e6, 6)), [None, Some(0), Some(5)]);
    }

    #[test]
    fn ticks_stand_at_their_times() {
        assert_eq!(time_axis(-2, 20, 250_000_000, &[]), "──┴0:00 ──┴0:02 ────");
        assert_eq!(time_axis(-2, 20, 250_000_000, &[13]), "──┴0:00 ────────────");
    }
}
