//! Lays out stored arrays, programs, usage, ops and plans as lines of text.

use std::collections::BTreeMap;

use arrayd_client::{Group, Metadata, Op, Parameter, Plan, Program, Schedule, Usage};
use arrayd_tensor::{ByteCount, Tuple};
use unicode_width::UnicodeWidthStr;

use crate::print;
use crate::terminal::harmless;

/// The most bytes of an array's attributes that its line shows.
const SHOWN_ATTRS: usize = 80;

/// One line for each array.
pub fn arrays(arrays: &[Metadata]) -> Vec<String> {
    table(arrays.iter().map(array_cells).collect())
}

/// The line for one array.
pub fn array(array: &Metadata) -> String {
    harmless(array_cells(array).join("  ").trim_end())
}

/// An array with all of its labels.
pub fn labelled(array: &Metadata) -> Vec<String> {
    let mut bare = array.clone();
    let attrs = bare.attrs.take().unwrap_or_default();
    [self::array(&bare)].into_iter().chain(labels(&array.coords, &attrs)).collect()
}

/// A group with its labels and its members.
pub fn group(group: &Group) -> Vec<String> {
    let dims: Vec<_> = group.dims.iter().map(|(dim, len)| format!("{dim}: {len}")).collect();
    let mut lines = vec![harmless(&format!("{}  dims ({})", group.name, dims.join(", ")))];
    lines.extend(labels(&group.coords, &group.attrs));
    lines.extend(section("arrays", arrays(&group.arrays)));
    lines.extend(section("groups", group.groups.iter().map(|name| harmless(name)).collect()));
    lines.extend(section(
        "unreadable",
        group.unreadable.iter().map(|member| harmless(&member.cause.to_string())).collect(),
    ));
    lines
}

fn labels(coords: &BTreeMap<String, String>, attrs: &str) -> Vec<String> {
    let coords = table(coords.iter().map(|(name, array)| [name.clone(), array.clone()]).collect());
    let attrs: serde_json::Map<_, _> = serde_json::from_str(attrs).unwrap_or_default();
    let attrs = table(attrs.into_iter().map(|(name, value)| [name, value.to_string()]).collect());
    section("coords", coords).chain(section("attrs", attrs)).collect()
}

/// Indented lines under a heading, unless there are none.
fn section(heading: &str, lines: Vec<String>) -> impl Iterator<Item = String> + use<> {
    let heading = (!lines.is_empty()).then(|| heading.to_owned());
    heading.into_iter().chain(lines.into_iter().map(|line| format!("  {line}")))
}

fn array_cells(array: &Metadata) -> [String; 5] {
    let ttl = array.ttl.map(|ttl| format!("ttl {}s", ttl.as_secs_f64()));
    let dims = array.dims.as_ref().map(|dims| format!("dims {}", Tuple(dims)));
    let chunks = array.chunks.as_ref().map(|chunks| format!("chunks {}", Tuple(chunks)));
    let attrs = array.attrs.as_deref().filter(|&attrs| attrs != "{}").map(|attrs| {
        let end = attrs.floor_char_boundary(SHOWN_ATTRS);
        format!("attrs {}{}", &attrs[..end], if end < attrs.len() { "…" } else { "" })
    });
    let details: Vec<_> = [ttl, dims, chunks, attrs].into_iter().flatten().collect();
    let (shape, version) = (Tuple(&array.shape).to_string(), format!("version {}", array.version));
    [array.name.clone(), array.dtype.to_string(), shape, version, details.join("  ")]
}

/// One line for each published program.
pub fn programs(programs: &[Program]) -> Vec<String> {
    let cells = |program: &Program| {
        let inputs: Vec<_> = program.inputs.iter().map(|input| input.name.as_str()).collect();
        let summary = program.summary.lines().next().unwrap_or_default().to_owned();
        [format!("{}({})", program.name, inputs.join(", ")), format!("version {}", program.version), summary]
    };
    table(programs.iter().map(cells).collect())
}

/// A published program with its inputs, its outputs and its text.
pub fn program(program: &Program) -> Vec<String> {
    let versions: Vec<_> = program.versions.iter().map(u64::to_string).collect();
    let lines_of = |text: &str| text.lines().map(|line| line.replace('\t', "        ")).collect();
    let mut lines = vec![format!("{}  version {} of {}", program.name, program.version, versions.join(", "))];
    lines.extend(section("summary", lines_of(&program.summary)));
    lines.extend(section("inputs", table(program.inputs.iter().map(parameter_cells).collect())));
    lines.extend(section("outputs", table(program.outputs.iter().map(parameter_cells).collect())));
    lines.extend(section("expr", lines_of(program.expr.as_deref().unwrap_or_default())));
    lines
}

fn parameter_cells(Parameter { name, dtype, shape, default, .. }: &Parameter) -> [String; 4] {
    let length = |len: &Option<usize>| len.map_or_else(|| "?".to_owned(), |len| len.to_string());
    let shape = shape.as_ref().map(|shape| Tuple(&shape.iter().map(length).collect::<Vec<_>>()).to_string());
    let default = default.as_ref().map(|tensor| format!("default {}", print::line(tensor)));
    let dtype = dtype.map_or("?", |dtype| dtype.name()).to_owned();
    [name.clone(), dtype, shape.unwrap_or_else(|| "?".to_owned()), default.unwrap_or_default()]
}

/// A heading, and one line for each token.
pub fn usage(tokens: &[Usage]) -> Vec<String> {
    let heading =
        ["token", "right", "prefix", "read", "arrays", "stored", "quota", "requests", "received", "sent"];
    let cells = |token: &Usage| {
        let cells = [
            token.name.clone().unwrap_or_default(),
            token.right.clone(),
            token.prefixes.join(","),
            token.read_prefixes.join(","),
            token.stored_arrays.to_string(),
            size(token.stored_bytes).to_string(),
            token.quota_bytes.map(|bytes| size(bytes).to_string()).unwrap_or_default(),
            token.requests.to_string(),
            size(token.received_bytes).to_string(),
            size(token.sent_bytes).to_string(),
        ];
        cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell })
    };
    table([heading.map(String::from)].into_iter().chain(tokens.iter().map(cells)).collect())
}

/// Each op's name and summary, under the name of its family.
pub fn ops(ops: &[Op]) -> Vec<String> {
    let mut lines = Vec::new();
    for family in ops.chunk_by(|a, b| a.family == b.family) {
        lines.push(family[0].family.clone());
        lines.extend(table(
            family.iter().map(|op| [String::new(), op.name.clone(), op.summary.clone()]).collect(),
        ));
    }
    lines
}

/// An op's signature, what it does, its other spellings, and an example.
pub fn op(op: &Op) -> Vec<String> {
    let mut lines = vec![signature(op), String::new(), op.summary.clone(), String::new()];
    if !op.aliases.is_empty() {
        lines.push(format!("Also called: {}", op.aliases.join(", ")));
    }
    let renamed = op.params.iter().filter(|param| !param.aliases.is_empty());
    lines.extend(renamed.map(|param| format!("Also for {}: {}", param.name, param.aliases.join(", "))));
    lines.push(format!("Example: {}", op.example));
    lines
}

fn signature(op: &Op) -> String {
    let mut parts = Vec::new();
    let mut starred = false;
    for param in &op.params {
        if param.keyword_only && !starred {
            parts.push("*".to_owned());
        }
        starred |= param.keyword_only || param.variadic;
        parts.push(match &param.default {
            _ if param.variadic => format!("*{}", param.name),
            Some(default) => format!("{}={default}", param.name),
            None => param.name.clone(),
        });
    }
    format!("{}({})", op.name, parts.join(", "))
}

/// A plan's outputs, then its stages.
pub fn plan(plan: &Plan) -> Vec<String> {
    let outputs = plan.outputs.iter().map(|output| {
        let dtype = output.dtype.map_or("?", |dtype| dtype.name()).to_owned();
        let shape = output.shape.as_ref().map_or_else(|| "?".to_owned(), |shape| Tuple(shape).to_string());
        [String::new(), output.name.clone(), dtype, shape]
    });
    let stages = plan.stages.iter().map(|stage| {
        let inputs: Vec<_> = stage.inputs.iter().map(|id| format!("#{id}")).collect();
        let work = format!("{}({})", stage.primitive, inputs.join(", "));
        let shape = Tuple(&stage.shape).to_string();
        [String::new(), format!("#{}", stage.id), work, stage.dtype.to_string(), shape, stage.detail.clone()]
    });
    let mut lines = vec!["outputs".to_owned()];
    lines.extend(table(outputs.collect()));
    lines.push(format!("stages on the {}", plan.device));
    lines.extend(table(stages.collect()));
    lines.extend((plan.omitted_stages > 0).then(|| format!("  and {} more", plan.omitted_stages)));
    lines.extend(schedule(&plan.schedule));
    lines.extend(
        plan.stopped_at.as_ref().map(|step| format!("incomplete: data decides the shape of step {step:?}")),
    );
    lines
}

fn schedule(schedule: &Schedule) -> Vec<String> {
    let mut lines = vec!["schedule".to_owned()];
    lines.extend(schedule.steps.iter().map(|step| format!("  {}", harmless(step))));
    lines.extend((schedule.omitted_steps > 0).then(|| format!("  and {} more", schedule.omitted_steps)));
    lines.extend(schedule.refusal.as_ref().map(|why| format!("  a run would be refused: {}", harmless(why))));
    lines.extend(schedule.peak_bytes.map(|bytes| format!("peak memory: {}", size(bytes))));
    let reads = schedule.read_bytes.zip(schedule.read_chunks.filter(|&chunks| chunks > 0));
    lines.extend(
        reads.map(|(bytes, chunks)| format!("read from storage: {} in {chunks} chunks", size(bytes))),
    );
    lines
}

/// A number of bytes, with a unit.
pub fn size(bytes: u64) -> ByteCount {
    ByteCount(usize::try_from(bytes).unwrap_or(usize::MAX))
}

/// The rows with their columns aligned.
fn table<const N: usize>(rows: Vec<[String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| harmless(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.width()));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
