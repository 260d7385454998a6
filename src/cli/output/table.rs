//! Aligned columns: a name, then figures in the order of their importance.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::metrics::printable;

const GAP: usize = 2;
/// A longer name pushes only its own row out of line.
const NAME_WIDTH_MAX: usize = 64;
/// Names are shortened to this before any column is dropped. Spark's ids differ at their end.
const NAME_WIDTH_MIN: usize = 24;

pub struct Table {
    /// The titles come first.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(titles: &[&str]) -> Self {
        Self { rows: vec![titles.iter().map(|title| title.to_string()).collect()] }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell)).collect());
    }

    fn widths(&self) -> Vec<usize> {
        let widest = |at: usize| self.rows.iter().map(|row| row[at].width()).max().unwrap_or(0);
        let mut widths: Vec<_> = (0..self.rows[0].len()).map(widest).collect();
        widths[0] = widths[0].min(NAME_WIDTH_MAX);
        widths
    }

    /// With every name whole, so that it can be copied.
    pub fn lines(&self) -> Vec<String> {
        let widths = self.widths();
        self.rows.iter().map(|row| line(&row[0], row, &widths)).collect()
    }

    /// With names shortened and the last columns dropped, as far as `width` demands.
    pub fn lines_within(&self, width: usize) -> Vec<String> {
        let mut widths = self.widths();
        let figures = |widths: &[usize]| widths[1..].iter().map(|each| each + GAP).sum::<usize>();
        while widths.len() > 2 && widths[0].min(NAME_WIDTH_MIN) + figures(&widths) > width {
            widths.pop();
        }
        widths[0] = widths[0].min(width.saturating_sub(figures(&widths)));
        self.rows.iter().map(|row| line(&shorten(&row[0], widths[0]), row, &widths)).collect()
    }
}

fn line(name: &str, row: &[String], widths: &[usize]) -> String {
    let padding = |text: &str, width: usize| " ".repeat(width.saturating_sub(text.width()));
    let mut line = format!("{name}{}", padding(name, widths[0]));
    for (cell, width) in row.iter().zip(widths).skip(1) {
        line += &(padding(cell, width + GAP) + cell);
    }
    line.trim_end().into()
}

/// Cuts from the middle.
pub fn shorten(text: &str, width: usize) -> String {
    fn within(characters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
        let fits = |character: &char| {
            room.checked_sub(character.width().unwrap_or(0)).inspect(|left| room = *left).is_some()
        };
        characters.take_while(fits).collect()
    }
    if text.width() <= width {
        return text.into();
    }
    let Some(room) = width.checked_sub(1) else { return String::new() };
    let (head, tail) =
        (within(text.chars(), room / 3), within(text.chars().rev(), room - room / 3));
    head.iter().chain(&['…']).chain(tail.iter().rev()).collect()
}
