//! Colours, all from the 256-colour palette. Nothing is said by colour alone.

use ratatui::style::{Color, Modifier, Style};

/// After viridis: brightness rises with the count, so the order survives colour blindness.
const HEAT: [u8; 6] = [61, 31, 37, 42, 149, 226];
/// Charts bring their own background, since yellow is lost on a light terminal.
const PLOT: [u8; 2] = [234, 237];
const BUSY: u8 = 75;
const IDLE: u8 = 208;

#[derive(Clone, Copy)]
pub struct Theme {
    pub has_colour: bool,
    /// For every other row, so that neighbouring heatmaps do not run together.
    pub is_striped: bool,
}

impl Theme {
    pub const HEAT_LEVELS: usize = HEAT.len();

    pub fn from_environment() -> Self {
        Self::new(std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()))
    }

    pub fn new(has_colour: bool) -> Self {
        Self { has_colour, is_striped: false }
    }

    fn colour(self, index: u8) -> Color {
        if self.has_colour { Color::Indexed(index) } else { Color::Reset }
    }

    pub fn heat(self, level: Option<usize>) -> Color {
        self.colour(level.map_or(PLOT[usize::from(self.is_striped)], |level| HEAT[level]))
    }

    pub fn plot(self) -> Style {
        Style::new().bg(self.heat(None)).fg(self.colour(244))
    }

    pub fn track(self, utilization: f64) -> Style {
        self.plot().fg(self.colour(if utilization < 0.7 { IDLE } else { BUSY }))
    }

    pub fn warning(self) -> Style {
        Style::new().fg(self.colour(IDLE)).add_modifier(Modifier::BOLD)
    }

    pub fn faint(self) -> Style {
        Style::new().fg(self.colour(244))
    }

    pub fn strong(self) -> Style {
        Style::new().add_modifier(Modifier::BOLD)
    }

    pub fn cursor(self) -> Style {
        Style::new().fg(Color::Reset).add_modifier(Modifier::REVERSED)
    }

    pub fn bar(self) -> Style {
        if self.has_colour {
            Style::new().bg(self.colour(237)).fg(self.colour(255))
        } else {
            self.cursor()
        }
    }
}
