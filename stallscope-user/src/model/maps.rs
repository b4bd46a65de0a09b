//! Sums of ordered maps.

use std::collections::BTreeMap;

pub fn merge_maps<K: Ord + Clone, V: Default>(
    sums: &mut BTreeMap<K, V>,
    more: &BTreeMap<K, V>,
    add: impl Fn(&mut V, &V),
) {
    more.iter().for_each(|(key, value)| add(sums.entry(key.clone()).or_default(), value));
}

/// Adds the entries that have a new key to those under that key.
pub fn rekey<K: Ord, V: Default>(
    map: &mut BTreeMap<K, V>,
    new_key: impl Fn(&K) -> Option<K>,
    add: impl Fn(&mut V, &V),
) {
    let moved: Vec<_> = map.extract_if(.., |key, _| new_key(key).is_some()).collect();
    for (key, value) in moved {
        add(map.entry(new_key(&key).unwrap_or(key)).or_default(), &value);
    }
}
