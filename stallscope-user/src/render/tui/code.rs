//! The panel with the Python code that holds the job up.

use ratatui::{layout::Rect, style::Style};

use super::chart::{Painter, line};
use crate::query::{CodeRow, Summary};

/// The worst job's. None if it has no samples.
fn rows(summary: &Summary) -> Option<&[CodeRow]> {
    summary.jobs_worst_first().first()?.code.as_deref()
}

/// It depends only on the screen, so that nothing jumps when the code changes.
pub fn height(summary: &Summary, screen_height: u16) -> u16 {
    match screen_height {
        _ if rows(summary).is_none() => 0,
        ..20 => 0,
        20..30 => 2,
        30..44 => 4,
        44.. => 6,
    }
}

/// `window` is the time that the shares are of.
pub fn draw(painter: &mut Painter, area: Rect, summary: &Summary, window: &str) {
    let Some(rows) = rows(summary).filter(|_| !area.is_empty()) else { return };
    let (theme, inside) = (painter.theme, Rect { x: area.x + 1, width: area.width - 2, ..area });
    painter.buffer.set_style(line(area, 0), theme.bar());
    painter.text(
        line(inside, 0),
        &format!("PYTHON THAT HOLDS THE JOB UP, last {window}"),
        theme.bar(),
    );
    let mut notable = rows.iter().filter(|row| row.share >= 0.01).peekable();
    if notable.peek().is_none() {
        painter.text(line(inside, 1), "No line costs 1% of its time.", theme.faint());
    }
    for (index, row) in (1..usize::from(area.height)).zip(notable) {
        let rest = painter.text(line(inside, index), &format!("{:<8}", row.role), theme.faint());
        painter.text(rest, &row.to_string(), Style::new());
    }
}
