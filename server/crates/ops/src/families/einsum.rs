//! Einstein summation, as a series of matrix products.

use arrayd_graph::{Builder, Reducer, Value};
use arrayd_tensor::{DType, MAX_RANK, Result, Scalar, Shape, Tuple, bail, error};

use crate::Op;
use crate::argument::Argument;
use crate::contraction::{contract, reduced};
use crate::object::Object;
use crate::promotion::{Operand, result_type};
use crate::views::{diagonal, lengths, others};

/// A label is a number. A letter's is its position in this string, and the axes of the ellipsis have those
/// that follow, counted from the last axis.
const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

const LABELS: usize = LETTERS.len() + MAX_RANK;

/// NumPy's limit, which also bounds the search for an order.
const MOST_OPERANDS: usize = 63;

/// The labels of one operand as they are written, with `None` for the ellipsis.
type Subscripts = Vec<Option<usize>>;

/// A set of labels, one to a bit.
type Set = u128;

/// An operand with a label for each axis.
struct Term {
    value: Value,
    labels: Shape,
}

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("einsum(*operands, dtype=None, optimize=False)", einsum)
            .summary(
                "Sums of products, given as subscripts such as `\"ij,jk->ik\"` and then the tensors, or as each tensor and then its \
                 list of labels. The cheapest pair is always contracted first, whatever `optimize` says.",
            )
            .example("einsum(\"ij,kj->ik\", [[1, 2], [3, 4]], [[1, 0], [1, 1]])"),
    ]
}

fn einsum(g: &mut Builder, arguments: Object, dtype: Option<DType>, _: Object) -> Result<Value> {
    let arguments = arguments.items(g)?;
    let (values, inputs, output) = read(g, &arguments)?;
    let promoted = result_type(&values.iter().cloned().map(Operand::Strong).collect::<Vec<_>>());
    // Where NumPy can return a view, because nothing is multiplied or summed, it ignores `dtype`.
    let is_view = || -> Result<bool> {
        let ([x], [subscripts]) = (&values[..], &inputs[..]) else { return Ok(false) };
        let used = set(&labels_of(subscripts, x)?);
        Ok(set(&output_labels(output.clone(), &inputs, used)?) == used)
    };
    let dtype = match dtype {
        Some(dtype) if !is_view()? => dtype,
        _ => promoted,
    };
    if let Some(x) = values.iter().find(|x| x.dtype().promote(dtype) != dtype) {
        bail!(UnsupportedDtype, "cannot safely cast {} to {dtype}", x.dtype());
    }
    let (mut terms, mut sizes) = (Vec::new(), [1; LABELS]);
    for (x, subscripts) in values.iter().zip(&inputs) {
        let (labels, x) = (labels_of(subscripts, x)?, g.cast(x, dtype)?);
        let term = Term { value: g.cast(&x, dtype.working())?, labels }.without_repeats(g)?;
        for (&label, &len) in term.labels.iter().zip(term.value.shape()) {
            match sizes[label] {
                1 => sizes[label] = len,
                size if len == 1 || len == size => {}
                size => bail!(InvalidArgument, "{} has both length {size} and length {len}", name(label)),
            }
        }
        terms.push(term);
    }
    let output = output_labels(output, &inputs, terms.iter().fold(0, |all, term| all | term.set()))?;
    let shape: Shape = output.iter().map(|&label| sizes[label]).collect();
    if sizes.contains(&0) {
        return g.full(Scalar::Int(0), dtype, &shape);
    }
    let terms = terms.into_iter().map(|term| term.squeezed(g)).collect::<Result<_>>()?;
    let result = contract_all(g, terms, set(&output), &sizes)?;
    let value = g.permute(&result.value, &result.axes(&output))?;
    let value = g.cast(&value, dtype)?;
    g.reshape(&value, &shape)
}

/// The operands, their subscripts, and those of the output if they are given.
fn read(g: &mut Builder, arguments: &[Object]) -> Result<(Vec<Value>, Vec<Subscripts>, Option<Subscripts>)> {
    let (operands, inputs, output): (Vec<&Object>, Result<Vec<_>>, _) = match arguments {
        [Object::Str(text), operands @ ..] => {
            let (inputs, output) = text.split_once("->").map_or((&**text, None), |(a, b)| (a, Some(b)));
            let inputs = inputs.split(',').take(MOST_OPERANDS + 1).map(parse).collect();
            (operands.iter().collect(), inputs, output.map(parse))
        }
        _ => {
            let (pairs, rest) = arguments.as_chunks::<2>();
            let inputs = pairs.iter().map(|pair| listed(g, &pair[1])).collect();
            (pairs.iter().map(|pair| &pair[0]).collect(), inputs, rest.first().map(|list| listed(g, list)))
        }
    };
    let inputs = inputs?;
    if !(1..=MOST_OPERANDS).contains(&operands.len()) {
        bail!(InvalidArgument, "takes from 1 to {MOST_OPERANDS} tensors, not {}", operands.len());
    } else if operands.len() != inputs.len() {
        bail!(InvalidArgument, "the subscripts are for {} tensors, not {}", inputs.len(), operands.len());
    }
    let values = operands.into_iter().map(|x| Value::from_object(g, x)).collect::<Result<_>>()?;
    Ok((values, inputs, output.transpose()?))
}

fn parse(mut text: &str) -> Result<Subscripts> {
    let mut subscripts = Subscripts::new();
    while let Some(next) = text.chars().next() {
        if let Some(rest) = text.strip_prefix("...") {
            push(&mut subscripts, None)?;
            text = rest;
            continue;
        }
        if next != ' ' {
            let label = LETTERS
                .find(next)
                .ok_or_else(|| error!(InvalidArgument, "a subscript is a letter, not {next:?}"))?;
            push(&mut subscripts, Some(label))?;
        }
        text = &text[1..];
    }
    Ok(subscripts)
}

fn listed(g: &mut Builder, list: &Object) -> Result<Subscripts> {
    let mut subscripts = Subscripts::new();
    for item in list.items(g)? {
        let label = match item {
            Object::Ellipsis => None,
            number => match i128::from_object(g, &number)? {
                label @ 0..52 => Some(label as usize),
                label => bail!(InvalidArgument, "a subscript is from 0 to 51, not {label}"),
            },
        };
        push(&mut subscripts, label)?;
    }
    Ok(subscripts)
}

fn push(subscripts: &mut Subscripts, label: Option<usize>) -> Result<()> {
    if label.is_none() && subscripts.contains(&None) {
        bail!(InvalidArgument, "the subscripts of a tensor can hold only one ellipsis");
    } else if subscripts.len() > MAX_RANK {
        bail!(InvalidArgument, "a tensor can have at most {MAX_RANK} subscripts");
    }
    subscripts.push(label);
    Ok(())
}

fn name(label: usize) -> String {
    LETTERS
        .get(label..=label)
        .map_or("an axis of the ellipsis".into(), |letter| format!("subscript {letter:?}"))
}

fn set(labels: &[usize]) -> Set {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

/// The labels, with `unnamed` axes in the place of the ellipsis.
fn expanded(subscripts: &Subscripts, unnamed: usize) -> Shape {
    let range = |label: &Option<usize>| label.map_or(LETTERS.len()..LETTERS.len() + unnamed, |at| at..at + 1);
    subscripts.iter().flat_map(|label| range(label).rev()).collect()
}

fn labels_of(subscripts: &Subscripts, x: &Value) -> Result<Shape> {
    let named = subscripts.iter().flatten().count();
    let labels = expanded(subscripts, x.rank().saturating_sub(named));
    if labels.len() != x.rank() {
        bail!(InvalidArgument, "{named} subscripts do not fit a tensor of shape {}", Tuple(x.shape()));
    }
    Ok(labels)
}

/// The output's labels: those `given`, or by default the ellipsis and then the letters that occur once, in
/// alphabetical order.
fn output_labels(given: Option<Subscripts>, inputs: &[Subscripts], used: Set) -> Result<Shape> {
    let is_single =
        |label: &Option<usize>| inputs.iter().flatten().filter(|&other| other == label).count() == 1;
    let implied = || [None].into_iter().chain((0..LETTERS.len()).map(Some).filter(is_single)).collect();
    let (subscripts, unnamed) =
        (given.unwrap_or_else(implied), (used >> LETTERS.len()).count_ones() as usize);
    if unnamed > 0 && !subscripts.contains(&None) {
        bail!(InvalidArgument, "the output needs an ellipsis for {unnamed} axes without subscripts");
    }
    let labels = expanded(&subscripts, unnamed);
    for (at, &label) in labels.iter().enumerate() {
        if used & 1 << label == 0 || labels[..at].contains(&label) {
            bail!(InvalidArgument, "{} must be in an input, and only once in the output", name(label));
        }
    }
    Ok(labels)
}

/// Contracts pairs greedily. Of the pairs that share a label, it takes the one whose result is smallest
/// relative to its operands.
fn contract_all(g: &mut Builder, mut terms: Vec<Term>, output: Set, sizes: &[usize]) -> Result<Term> {
    let size =
        |set: Set| (0..LABELS).filter(|at| set & 1 << at != 0).map(|at| sizes[at] as f64).product::<f64>();
    loop {
        g.account(0)?;
        let sets: Vec<Set> = terms.iter().map(Term::set).collect();
        let needed =
            |i, j| (0..sets.len()).filter(|&k| k != i && k != j).fold(output, |all, k| all | sets[k]);
        let ranked = (0..sets.len()).flat_map(|j| (0..j).map(move |i| (i, j))).map(|(i, j)| {
            let growth = size((sets[i] | sets[j]) & needed(i, j)) - size(sets[i]) - size(sets[j]);
            (sets[i] & sets[j] == 0, growth, i, j)
        });
        let Some((_, _, i, j)) = ranked.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))) else {
            return terms.remove(0).summed_to(g, output);
        };
        let kept = needed(i, j);
        let b = terms.remove(j).summed_to(g, kept | sets[i])?;
        let a = terms.remove(i).summed_to(g, kept | sets[j])?;
        terms.insert(i, a.times(g, &b, kept)?);
    }
}

impl Term {
    fn set(&self) -> Set {
        set(&self.labels)
    }

    /// The axes of those of `labels` that it has.
    fn axes(&self, labels: &[usize]) -> Shape {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn among(&self, set: Set) -> Shape {
        self.labels.iter().copied().filter(|label| set & 1 << label != 0).collect()
    }

    /// Takes the diagonal wherever a label is repeated.
    fn without_repeats(mut self, g: &mut Builder) -> Result<Self> {
        let repeat = |labels: &[usize]| {
            (0..labels.len())
                .find_map(|j| Some([labels[..j].iter().position(|&label| label == labels[j])?, j]))
        };
        while let Some(axes) = repeat(&self.labels) {
            let (label, [one, other]) = (self.labels[axes[0]], axes.map(|axis| self.value.shape()[axis]));
            if one != other {
                bail!(InvalidArgument, "{} has both length {one} and length {other}", name(label));
            }
            self.value = diagonal(g, &self.value, 0, axes)?;
            self.labels =
                others(self.labels.len(), &axes).iter().map(|&at| self.labels[at]).chain([label]).collect();
        }
        Ok(self)
    }

    /// Drops the axes of length 1, which is all that broadcasting needs.
    fn squeezed(self, g: &mut Builder) -> Result<Self> {
        let long: Shape = (0..self.labels.len()).filter(|&axis| self.value.shape()[axis] != 1).collect();
        let value = g.reshape(&self.value, &lengths(&self.value, &long))?;
        Ok(Self { value, labels: long.iter().map(|&axis| self.labels[axis]).collect() })
    }

    fn summed_to(self, g: &mut Builder, kept: Set) -> Result<Self> {
        match &self.axes(&self.among(!kept))[..] {
            [] => Ok(self),
            axes => {
                Ok(Self { value: reduced(g, Reducer::Sum, &self.value, axes)?, labels: self.among(kept) })
            }
        }
    }

    /// The product with `other`, summed along the shared labels that are not `kept`.
    fn times(&self, g: &mut Builder, other: &Self, kept: Set) -> Result<Self> {
        let (batch, summed) = (self.among(other.set() & kept), self.among(other.set() & !kept));
        let value = contract(
            g,
            [&self.value, &other.value],
            [&self.axes(&batch), &other.axes(&batch)],
            [&self.axes(&summed), &other.axes(&summed)],
        )?;
        let labels =
            batch.into_iter().chain(self.among(!other.set())).chain(other.among(!self.set())).collect();
        Ok(Self { value, labels })
    }
}
