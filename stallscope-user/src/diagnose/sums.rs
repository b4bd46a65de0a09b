//! Values that add up over time.

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

macro_rules! additive {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name { $($(#[$field_doc])* pub $field: $kind,)* }

        impl std::ops::AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }

        impl std::ops::Mul<f64> for $name {
            type Output = Self;

            fn mul(self, factor: f64) -> Self {
                Self { $($field: self.$field * factor,)* }
            }
        }
    };
}
pub(super) use additive;

/// The few keys with the largest sums.
#[derive(Clone, Debug)]
pub struct Largest<K>(Vec<(K, f64)>);

impl<K> Default for Largest<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Copy + PartialEq> Largest<K> {
    const KEPT: usize = 16;

    pub fn add(&mut self, key: K, amount: f64) {
        match self.0.iter_mut().find(|(held, _)| *held == key) {
            Some((_, sum)) => *sum += amount,
            None => self.0.push((key, amount)),
        }
        self.0.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        self.0.truncate(Self::KEPT);
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(key, amount)| self.add(key, amount));
    }

    /// The largest first.
    pub fn iter(&self) -> impl Iterator<Item = (K, f64)> + Clone {
        self.0.iter().copied()
    }
}

additive! {
    /// A figure for each delay that an experiment could remove.
    Delays {
        /// Storage and the network together.
        data: f64,
        storage: f64,
        network: f64,
        cpu: f64,
    }
}

impl Delays {
    pub fn max(self, other: Self) -> Self {
        Self {
            data: self.data.max(other.data),
            storage: self.storage.max(other.storage),
            network: self.network.max(other.network),
            cpu: self.cpu.max(other.cpu),
        }
    }
}
