//! The names that a token reaches, and its quota.

use serde::{Deserialize, Serialize};

/// The names of arrays and programs that a token reaches, as prefixes, and its quota. The default reaches every name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stated", into = "Stated")]
pub struct Scope {
    /// Both lists are sorted, and no prefix starts with another of its list.
    writable: Vec<String>,
    /// These include the writable ones.
    readable: Vec<String>,
    quota: Option<usize>,
}

/// A scope as a token's line states it. Without prefixes of either kind it reaches every name.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stated {
    prefix: Vec<String>,
    read: Vec<String>,
    quota: Option<usize>,
}

impl From<Stated> for Scope {
    fn from(Stated { prefix, read, quota }: Stated) -> Self {
        Self::new(prefix, read, quota)
    }
}

impl From<Scope> for Stated {
    fn from(scope: Scope) -> Self {
        Self { prefix: scope.prefixes().to_vec(), read: scope.read_prefixes(), quota: scope.quota }
    }
}

impl Default for Scope {
    fn default() -> Self {
        Self::new(Vec::new(), Vec::new(), None)
    }
}

impl Scope {
    /// The names under `prefixes`, and for reading also those under `read`. With neither, it is every name.
    pub fn new(mut prefixes: Vec<String>, read: Vec<String>, quota: Option<usize>) -> Self {
        if prefixes.is_empty() && read.is_empty() {
            prefixes.push(String::new());
        }
        Self { readable: outermost([&prefixes[..], &read].concat()), writable: outermost(prefixes), quota }
    }

    /// Whether there is a name that it cannot change.
    pub fn is_confined(&self) -> bool {
        !self.writes("")
    }

    /// The prefixes that it is confined to, apart from those that it only reads.
    pub fn prefixes(&self) -> &[String] {
        if self.is_confined() { &self.writable } else { &[] }
    }

    /// The prefixes that it only reads.
    pub fn read_prefixes(&self) -> Vec<String> {
        self.readable.iter().filter(|prefix| !self.writes(prefix)).cloned().collect()
    }

    /// The most bytes that may be stored under the names that it can change.
    pub fn quota(&self) -> Option<usize> {
        self.quota
    }

    /// Whether it reaches `name`, and so every name that starts with that.
    pub fn reads(&self, name: &str) -> bool {
        covers(&self.readable, name)
    }

    /// Whether `name` is under a prefix that is not only for reading.
    pub fn writes(&self, name: &str) -> bool {
        covers(&self.writable, name)
    }

    /// Whether it allows all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        other.writable.iter().all(|prefix| self.writes(prefix))
            && self.reads_all(other)
            && self.quota.is_none_or(|own| other.quota.is_some_and(|quota| quota <= own))
    }

    /// Whether it reaches every name that `other` does.
    pub fn reads_all(&self, other: &Self) -> bool {
        other.readable.iter().all(|prefix| self.reads(prefix))
    }

    /// Its part that lies among the names that `reader` reaches. `own` is one of those that it changes.
    #[must_use]
    pub fn seen_by(&self, reader: &Self, own: &str) -> Self {
        let seen = |prefixes: &[String]| -> Vec<String> {
            prefixes.iter().flat_map(|prefix| reader.narrow(prefix)).map(str::to_owned).collect()
        };
        // Without any prefix, it would reach every name.
        Self::new([seen(&self.writable), vec![own.to_owned()]].concat(), seen(&self.readable), self.quota)
    }

    pub(crate) fn writable(&self) -> &[String] {
        &self.writable
    }

    /// The names under `prefix` that it reaches, as sorted prefixes that do not overlap.
    ///
    /// A scope of `lab/a/` and `lab/b/` narrows `lab/` to both of those, and `lab/a/x` to itself.
    pub(crate) fn narrow<'a>(&'a self, prefix: &'a str) -> Vec<&'a str> {
        if self.reads(prefix) {
            return vec![prefix];
        }
        self.readable.iter().map(String::as_str).filter(|own| own.starts_with(prefix)).collect()
    }
}

fn covers(prefixes: &[String], name: &str) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn outermost(mut prefixes: Vec<String>) -> Vec<String> {
    prefixes.sort();
    prefixes.dedup_by(|later, earlier| later.starts_with(&*earlier));
    prefixes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(prefixes: &str, read: &str, quota: Option<usize>) -> Scope {
        let list = |text: &str| text.split_whitespace().map(str::to_owned).collect();
        Scope::new(list(prefixes), list(read), quota)
    }

    #[test]
    fn nested_prefixes_count_once() {
        let nested = scope("b/ a/x a/ a/y", "b/z c", None);
        assert_eq!(nested, scope("a/ b/", "c", None));
        assert_eq!(
            [nested.narrow(""), nested.narrow("a/q"), nested.narrow("d")].map(|found| found.len()),
            [3, 1, 0]
        );
    }

    #[test]
    fn a_scope_includes_those_that_allow_no_more_and_survives_storage() {
        let widening = [
            scope("", "a/x", Some(1)),
            scope("a/x", "", Some(1)),
            scope("a/x", "a/", Some(1)),
            scope("a/", "", Some(1)),
        ];
        let all =
            [&widening[..], &[scope("a/", "", Some(2)), scope("a/", "", None), Scope::default()]].concat();
        for (i, one) in all.iter().enumerate() {
            all.iter().enumerate().for_each(|(j, other)| assert_eq!(one.includes(other), i >= j, "{i} {j}"));
            assert_eq!(serde_json::from_str::<Scope>(&serde_json::to_string(one).unwrap()).unwrap(), *one);
        }
    }
}
