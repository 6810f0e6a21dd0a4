//! The files that hold an array's chunks or shards: their numbers, in C order, and their keys.

use std::fmt::Write;

use arrayd_tensor::Shape;

/// How the index of a chunk or a shard is spelled.
#[derive(Clone, Copy, Debug)]
pub struct Keys {
    /// Whether a key begins with `c`.
    pub prefixed: bool,
    /// What stands between its parts. Older v2 stores do not say, and have either `0.1` or `0/1`.
    pub separator: Option<char>,
}

impl Keys {
    /// Those of a new array, such as `c/0/1`.
    pub const USUAL: Self = Self { prefixed: true, separator: Some('/') };

    /// The usual key of the file at `index`.
    pub fn of(&self, index: &[usize]) -> String {
        let mut key = String::from(if self.prefixed {
            "c"
        } else if index.is_empty() {
            "0"
        } else {
            ""
        });
        for at in index {
            if !key.is_empty() {
                key.push(self.separator.unwrap_or('.'));
            }
            let _ = write!(key, "{at}");
        }
        key
    }
}

#[derive(Debug)]
pub struct Files {
    pub keys: Keys,
    /// How many lie along each axis.
    pub counts: Shape,
}

impl Files {
    /// How many there are if none is missing.
    pub fn count(&self) -> usize {
        self.counts.iter().product()
    }

    pub fn number(&self, index: &[usize]) -> usize {
        index.iter().zip(&self.counts).fold(0, |number, (at, count)| number * count + at)
    }

    /// The keys that a file may have. The first of them that exists is the file.
    pub fn keys(&self, mut number: usize) -> impl Iterator<Item = String> + use<> {
        let mut index = self.counts.clone();
        for at in index.iter_mut().rev() {
            (*at, number) = (number % *at, number / *at);
        }
        let usual = self.keys.of(&index);
        let nested = (self.keys.separator.is_none() && index.len() > 1).then(|| usual.replace('.', "/"));
        std::iter::once(usual).chain(nested)
    }

    /// The number of the file that has this key, unless the key is something else in the array's folder.
    pub fn number_of(&self, key: &str) -> Option<usize> {
        let parts = key.split(['.', '/']).skip(self.keys.prefixed.into());
        let index = parts.zip(&self.counts).map(|(part, &count)| part.parse().ok().filter(|&at| at < count));
        let index = index.collect::<Option<Shape>>().filter(|index| index.len() == self.counts.len())?;
        Some(self.number(&index)).filter(|&number| self.keys(number).any(|known| known == key))
    }
}
