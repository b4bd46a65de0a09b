//! Values over time in a bounded number of columns, which double in width as the trace goes on.

use std::ops::{AddAssign, Range};

use super::mean::Mean;
use crate::model::GpuSample;

#[derive(Clone)]
pub struct Columns<T> {
    pub column_ns: u64,
    pub values: Vec<T>,
    most: usize,
}

impl<T: Clone + Default + for<'a> AddAssign<&'a T>> Columns<T> {
    pub fn new(column_ns: u64, most: usize) -> Self {
        Self { column_ns: column_ns.max(1), values: Vec::new(), most }
    }

    pub fn at(&mut self, at_ns: u64) -> &mut T {
        while at_ns / self.column_ns >= self.most as u64 {
            *self = self.widened(2 * self.column_ns);
        }
        let index = (at_ns / self.column_ns) as usize;
        self.values.resize(self.values.len().max(index + 1), T::default());
        &mut self.values[index]
    }

    /// `column_ns` is a multiple of the present width.
    pub fn widened(&self, column_ns: u64) -> Self {
        let joined = (column_ns / self.column_ns).max(1) as usize;
        Self { column_ns, values: self.values.chunks(joined).map(sum).collect(), most: self.most }
    }

    /// Of the columns that have any part in `span`.
    pub fn sum_touching(&self, span: Range<u64>) -> T {
        let start_ns = span.start - span.start % self.column_ns;
        self.sum_within(start_ns..span.end.next_multiple_of(self.column_ns))
    }

    /// Of the columns that lie wholly in `span`.
    pub fn sum_within(&self, span: Range<u64>) -> T {
        let end = self.values.len().min((span.end / self.column_ns) as usize);
        sum(&self.values[end.min(span.start.div_ceil(self.column_ns) as usize)..end])
    }
}

fn sum<T: Default + for<'a> AddAssign<&'a T>>(values: &[T]) -> T {
    let mut sum = T::default();
    values.iter().for_each(|value| sum += value);
    sum
}

impl Columns<Mean> {
    /// Spreads a sample over the columns that it covers. Column 0 starts at `origin_ns`.
    pub fn add_sample(&mut self, sample: &GpuSample, origin_ns: u64) {
        let [start_ns, end_ns] =
            [sample.start_ns, sample.end_ns].map(|at_ns| at_ns.saturating_sub(origin_ns));
        if start_ns < end_ns {
            self.at(end_ns - 1);
            for index in start_ns / self.column_ns..end_ns.div_ceil(self.column_ns) {
                let from_ns = origin_ns + index * self.column_ns;
                self.values[index as usize].add(sample, from_ns, from_ns + self.column_ns);
            }
        }
    }
}
