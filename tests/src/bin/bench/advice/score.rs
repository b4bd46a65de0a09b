//! The advice's targets.

use std::{collections::BTreeSet, fs, path::Path};

use serde::Serialize;

/// Two runs of one job differ by this much.
const NOISE: f64 = 0.03;

#[derive(Serialize)]
pub struct Item {
    pub id: String,
    pub to: Option<f64>,
    pub promised: Option<f64>,
    pub at_most: Option<f64>,
    /// None if it was not tried.
    pub brought: Option<f64>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub items: Vec<Item>,
    /// Of all the remedies that were tried.
    pub best: f64,
}

fn points(share: Option<f64>) -> String {
    share.map_or("-".into(), |share| format!("{:.0}", 100.0 * share))
}

pub fn print_heading() {
    println!(
        "{:<34}{:>5}  {:<20}{:>10}{:>9}{:>8}{:>8}",
        "", "best", "advice", "to", "promised", "at most", "brought"
    );
}

impl Outcome {
    /// A job that nothing speeds up is advised well by being told so.
    fn good_first(&self) -> Option<&Item> {
        let is_good = |first: &&Item| match first.id.as_str() {
            "not_storage" => self.best <= NOISE,
            _ => first.brought >= Some(0.8 * self.best),
        };
        self.items.first().filter(is_good)
    }

    pub fn print(&self, name: &str) {
        let mark = if self.good_first().is_some() { "" } else { " !" };
        let mut lead = format!("{:<34}{:>5}", format!("{name}{mark}"), points(Some(self.best)));
        for Item { id, to, promised, at_most, brought } in &self.items {
            let [promised, at_most, brought] = [*promised, *at_most, *brought].map(points);
            let to = to.map_or("-".into(), |to| to.to_string());
            println!(
                "{:<39}  {id:<20}{to:>10}{promised:>9}{at_most:>8}{brought:>8}",
                std::mem::take(&mut lead)
            );
        }
        if !lead.is_empty() {
            println!("{lead}  no advice");
        }
    }

    pub fn write(&self, path: &Path) {
        fs::write(path, format!("{}\n", serde_json::json!(self))).unwrap();
    }
}

pub fn judge(outcomes: &[Outcome], untried: &BTreeSet<&str>) -> bool {
    let good = Vec::from_iter(outcomes.iter().filter_map(Outcome::good_first));
    let error = |item: &Item| Some((item.promised? - item.brought?).abs());
    let errors = Vec::from_iter(good.iter().filter_map(|item| error(item)));
    let mean = |errors: &[f64]| 100.0 * errors.iter().sum::<f64>() / errors.len().max(1) as f64;
    let items = || outcomes.iter().flat_map(|outcome| &outcome.items);
    let is_empty_promise =
        |item: &&Item| item.promised > Some(0.2) && item.brought.is_some_and(|gain| gain < 0.05);
    let (empty, all_errors) =
        (items().filter(is_empty_promise).count(), Vec::from_iter(items().filter_map(error)));
    let (jobs, good, stated) = (outcomes.len(), good.len(), errors.len());
    let rows = [
        (
            "First advice brings 80% of the best",
            format!("{good} of {jobs}"),
            "nine in ten",
            10 * good >= 9 * jobs,
        ),
        (
            "Of those, it states a gain",
            format!("{stated} of {good}"),
            "four in five",
            5 * stated >= 4 * good,
        ),
        (
            "Mean error of those gains, in points",
            format!("{:.1}", mean(&errors)),
            "at most 10",
            mean(&errors) <= 10.0,
        ),
        (
            "Promises over 20% that bring under 5%",
            format!("{empty} of {}", all_errors.len()),
            "none",
            empty == 0,
        ),
        ("Intended remedies never advised", format!("{untried:?}"), "none", untried.is_empty()),
    ];
    println!();
    for (figure, found, target, is_met) in &rows {
        println!(
            "{figure:<40}{found:>12}  target: {target}{}",
            if *is_met { "" } else { "  MISSED" }
        );
    }
    let largest = 100.0 * all_errors.iter().copied().fold(0.0, f64::max);
    println!(
        "Over all the gains that were tried: mean error {:.1}, largest {largest:.1}",
        mean(&all_errors)
    );
    rows.iter().all(|(.., is_met)| *is_met)
}
