//! The library of scalar functions, from which each shader takes just the items that it reaches.
//!
//! Its files are WGSL, in sections. One that follows `#for float32 float64` is repeated for those
//! dtypes, with `$T` as the dtype, `$R` as that of its real part, and `$U` and `$BITS` as the
//! unsigned dtype and the bits of the real part's width. One that follows `#once` stands as it is.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use arrayd_graph::Function;
use arrayd_tensor::DType;

pub(crate) static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    Library::new(&[
        include_str!("../library/arithmetic.wgsl"),
        include_str!("../library/bitwise.wgsl"),
        include_str!("../library/cast.wgsl"),
        include_str!("../library/circular.wgsl"),
        include_str!("../library/comparison.wgsl"),
        include_str!("../library/complex.wgsl"),
        include_str!("../library/exact.wgsl"),
        include_str!("../library/exponential.wgsl"),
        include_str!("../library/rounding.wgsl"),
        include_str!("../library/types.wgsl"),
        include_str!("../library/wide.wgsl"),
        include_str!("../library/windows.wgsl"),
    ])
});

pub(crate) struct Library {
    /// The text of each function, constant and type, by name.
    items: HashMap<String, String>,
    reaches: HashMap<String, Reach>,
}

/// An item together with all that it uses.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    /// Whether it needs the adapter's `float64`.
    pub float64: bool,
    /// Its length once every call is inlined, as drivers do.
    pub words: usize,
}

/// A dtype's name in WGSL, where `bool` is taken, and a time is its count.
pub(crate) fn type_name(dtype: DType) -> &'static str {
    if dtype == DType::Bool { "boolean" } else { dtype.storage().name() }
}

/// The library's name for a function whose last argument has this dtype.
pub(crate) fn function_name(function: Function, dtype: DType) -> String {
    match function {
        Function::Cast(to) => format!("{}_from_{}", type_name(to), type_name(dtype)),
        _ => format!("{}_{}", function.name(), type_name(dtype)),
    }
}

/// The lines of `text`, without their comments.
fn code(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code))
}

pub(super) fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    code(text)
        .flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'))
        .filter(|word| !word.is_empty())
}

/// The sections of a file, each as often as it asks.
fn expand(file: &str) -> Vec<String> {
    let mut sections = file.split("\n#");
    let mut expanded = Vec::from_iter(sections.next().map(str::to_owned));
    for (head, text) in sections.filter_map(|section| section.split_once('\n')) {
        let Some(names) = head.strip_prefix("for ") else {
            expanded.push(text.to_owned());
            continue;
        };
        for &dtype in
            DType::ALL.iter().filter(|&&dtype| names.split(' ').any(|name| name == type_name(dtype)))
        {
            let (real, bits) = (dtype.real(), 8 * dtype.real().size());
            let text = text.replace("$T", type_name(dtype)).replace("$R", type_name(real));
            expanded.push(text.replace("$U", &format!("uint{bits}")).replace("$BITS", &bits.to_string()));
        }
    }
    expanded
}

impl Library {
    fn new(files: &[&str]) -> Self {
        let mut library = Self { items: HashMap::new(), reaches: HashMap::new() };
        let (sections, mut name) = (files.iter().flat_map(|file| expand(file)).collect::<Vec<_>>(), "");
        for line in sections.iter().flat_map(|section| code(section)).filter(|line| !line.is_empty()) {
            if ["fn ", "const ", "alias ", "struct "].iter().any(|keyword| line.starts_with(keyword)) {
                name = identifiers(line).nth(1).unwrap_or_default();
            }
            library.items.entry(name.to_owned()).or_default().extend([line, "\n"]);
        }
        for name in Vec::from_iter(library.items.keys().cloned()) {
            library.measure(&name);
        }
        library
    }

    fn measure(&mut self, name: &str) -> Reach {
        if let Some(&known) = self.reaches.get(name) {
            return known;
        }
        let mut reach = Reach { float64: name == "f64", words: 1 };
        let Some(text) = self.items.get(name).cloned() else { return reach };
        // An item names itself, and WGSL allows no other cycle.
        self.reaches.insert(name.to_owned(), reach);
        for part in identifiers(&text).map(|word| self.measure(word)) {
            reach = Reach { float64: reach.float64 || part.float64, words: reach.words + part.words };
        }
        reach.words = if text.starts_with("fn ") { reach.words } else { 1 };
        self.reaches.insert(name.to_owned(), reach);
        reach
    }

    /// What a function takes for a last argument of this dtype, if the library has it.
    pub fn reach(&self, function: Function, dtype: DType) -> Option<Reach> {
        self.reaches.get(&function_name(function, dtype)).copied()
    }

    /// `shader` with all the items that it reaches.
    pub fn link(&self, shader: &str) -> String {
        let (mut reached, mut unread) = (BTreeSet::new(), vec![shader]);
        while let Some(text) = unread.pop() {
            let items = identifiers(text).filter_map(|word| self.items.get_key_value(word));
            unread.extend(items.filter(|(name, _)| reached.insert(*name)).map(|(_, text)| text.as_str()));
        }
        let has_f64 = reached.iter().any(|&name| self.reaches[name].float64);
        let items = reached.iter().map(|&name| self.items[name].as_str());
        has_f64.then_some("enable wgpu_f64;\n").into_iter().chain([shader]).chain(items).collect()
    }
}
