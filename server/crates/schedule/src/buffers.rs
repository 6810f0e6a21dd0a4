//! The materialised regions of a request's values, at which planning stops.

use std::fmt;

use arrayd_graph::{Node, Region};
use arrayd_tensor::{Buffer, Layout, Shape, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

/// Only this many of the newest parts of a node are searched, so that n results which are each a part of it do not take
/// n² time. An older part that is needed is computed again.
const MOST_SEARCHED: usize = 32;

/// Names a buffer among those of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(usize);

impl fmt::Display for BufferId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

#[derive(Clone)]
struct Entry {
    node: usize,
    region: Region,
    bytes: usize,
    /// The elements in its buffer before the region's first. Only a chunk can have any.
    skipped: usize,
    /// `None` while a schedule is being made, for a buffer that one of its steps will fill.
    contents: Option<Buffer>,
}

/// Buffers that each hold one region of one node in C order, perhaps laid over another such set.
///
/// The scheduler declares buffers in a layer of its own, and the executor fills them under the same ids. The graph
/// is never changed, so dropping a buffer can cost time but never changes a result.
#[derive(Clone, Default)]
pub struct Buffers<'p> {
    parent: Option<&'p Buffers<'p>>,
    entries: FxHashMap<BufferId, Entry>,
    /// The buffer that has all of a node, if there is one, and then its parts, oldest first.
    by_node: FxHashMap<usize, SmallVec<[BufferId; 1]>>,
    /// The chunks that have been read, by node and index. Those in C order are buffers too.
    chunks: FxHashMap<(usize, Shape), (Option<Tensor>, Option<BufferId>)>,
    /// The scans and gathers that are too large for tiles, each with the bytes of state that it may keep. The planner
    /// gives these other kernels, which need no more of their inputs than a tile's own region.
    sequential: FxHashMap<usize, usize>,
    /// The number of parts of a node that are searched, if that is more than [`MOST_SEARCHED`].
    searched: usize,
    /// The inputs of a recorded schedule, each with the [id](Buffer::id) of the placeholder that stood for it.
    inputs: SmallVec<[(usize, Buffer); 2]>,
    next: usize,
    bytes: usize,
}

impl<'p> Buffers<'p> {
    /// An empty layer, in which all of `parent` can be found too.
    pub fn over(parent: &'p Buffers<'p>) -> Self {
        Self { parent: Some(parent), next: parent.next, ..Self::default() }
    }

    /// The same for the intermediates of an out-of-core step. Each of those must be found, or it would be materialised
    /// again without end.
    pub fn of_intermediates(parent: &'p Buffers<'p>) -> Self {
        Self { searched: usize::MAX, ..Self::over(parent) }
    }

    /// Has the newest `count` parts of any node found, because one step reads that many.
    pub(crate) fn search_at_least(&mut self, count: usize) {
        self.searched = self.searched.max(count);
    }

    fn layers(&self) -> impl Iterator<Item = &Buffers<'p>> {
        std::iter::successors(Some(self), |layer| layer.parent)
    }

    fn entry(&self, id: BufferId) -> Option<&Entry> {
        self.layers().find_map(|layer| layer.entries.get(&id))
    }

    /// An id that no buffer in this layer or beneath it has.
    pub fn new_id(&mut self) -> BufferId {
        self.next += 1;
        BufferId(self.next - 1)
    }

    /// The number of ids that have been given out.
    pub(crate) fn ids(&self) -> usize {
        self.next
    }

    /// Makes ready to run a schedule that has given out `ids` ids and has marked these nodes as sequential.
    pub(crate) fn adopt(&mut self, ids: usize, sequential: &[(usize, usize)]) {
        self.next = self.next.max(ids);
        self.sequential = sequential.iter().copied().collect();
    }

    /// Adds a region of `node`. Without `contents`, it is only declared.
    pub fn insert(&mut self, id: BufferId, node: &Node, region: Region, contents: Option<Buffer>) {
        let bytes = region.size().saturating_mul(node.dtype().size());
        self.bytes = self.bytes.saturating_add(bytes);
        let ids = self.by_node.entry(node.id()).or_default();
        ids.insert(if region.size() == node.size() { 0 } else { ids.len() }, id);
        self.entries.insert(id, Entry { node: node.id(), region, bytes, skipped: 0, contents });
    }

    /// Takes a buffer out of this layer.
    pub fn remove(&mut self, id: BufferId) -> Option<Buffer> {
        let entry = self.entries.remove(&id)?;
        self.bytes = self.bytes.saturating_sub(entry.bytes);
        if let Some(ids) = self.by_node.get_mut(&entry.node) {
            if let Some(at) = ids.iter().rposition(|other| *other == id) {
                ids.remove(at);
            }
            if ids.is_empty() {
                self.by_node.remove(&entry.node);
            }
        }
        entry.contents
    }

    /// Drops the buffers of all nodes but those with these ids.
    pub fn retain(&mut self, nodes: &FxHashSet<usize>) {
        self.entries.retain(|_, entry| nodes.contains(&entry.node));
        self.by_node.retain(|node, _| nodes.contains(node));
        self.bytes = self.entries.values().map(|entry| entry.bytes).sum();
    }

    /// Adds the chunk at `index` of an array in storage. Without a `tensor` it is only declared, as one that is stored
    /// whole and in C order.
    pub fn insert_chunk(&mut self, node: &Node, index: Shape, tensor: Option<Tensor>) {
        let Some(grid) = node.chunked().map(|(source, _)| source.grid()) else { return };
        let shape = grid.inside(&index);
        let is_dense = match &tensor {
            Some(tensor) => tensor.layout().is_dense(),
            None => Layout { shape: shape.clone(), ..Layout::dense(&grid.chunk) }.is_dense(),
        };
        let id = is_dense.then(|| self.new_id());
        if let Some(id) = id {
            let starts = grid.corner(&index).into_iter();
            let region = Region(starts.zip(&shape).map(|(start, len)| (start..start + len).into()).collect());
            let contents = tensor.as_ref().map(|tensor| tensor.buffer().clone());
            let skipped = tensor.as_ref().map_or(0, |tensor| tensor.layout().offset);
            self.entries.insert(id, Entry { node: node.id(), region, bytes: 0, skipped, contents });
        }
        self.chunks.insert((node.id(), index), (tensor, id));
    }

    /// The chunk at `index` of an array in storage, if it has been read.
    pub fn chunk(&self, node: &Node, index: &[usize]) -> Option<&Tensor> {
        let key = (node.id(), Shape::from(index));
        self.layers().find_map(|layer| layer.chunks.get(&key))?.0.as_ref()
    }

    /// A buffer that covers `region` of `node`, with the region that it holds.
    pub(crate) fn find(&self, node: &Node, region: &Region) -> Option<(BufferId, &Region)> {
        self.layers().find_map(|layer| {
            let chunk = node.chunked().filter(|_| !layer.chunks.is_empty()).and_then(|(source, _)| {
                let index =
                    region.0.iter().enumerate().map(|(axis, span)| source.grid().chunk_at(axis, span.start));
                layer.chunks.get(&(node.id(), index.collect()))?.1
            });
            let all = layer.by_node.get(&node.id()).map_or(&[][..], |ids| ids);
            let others = all.iter().rev().take(layer.searched.max(MOST_SEARCHED)).chain(all.first()).copied();
            let mut found = chunk.into_iter().chain(others).map(|id| (id, &layer.entries[&id].region));
            found.find(|(_, held)| held.covers(region))
        })
    }

    /// The elements in a buffer before those of its region.
    pub(crate) fn skipped(&self, id: BufferId) -> usize {
        self.entry(id).map_or(0, |entry| entry.skipped)
    }

    /// The buffer that holds all of `node`, if there is one.
    pub fn whole(&self, node: &Node) -> Option<BufferId> {
        let has_any = self.layers().any(|layer| layer.by_node.contains_key(&node.id()));
        has_any.then(|| self.find(node, &Region::whole(node.shape()))).flatten().map(|(id, _)| id)
    }

    /// The number of buffers that hold some part of the node with this id.
    pub(crate) fn count_for(&self, node: usize) -> usize {
        self.layers().filter_map(|layer| layer.by_node.get(&node)).map(SmallVec::len).sum()
    }

    /// The id of the node that a buffer holds a region of, and that region.
    pub(crate) fn holds(&self, id: BufferId) -> Option<(usize, &Region)> {
        self.entry(id).map(|entry| (entry.node, &entry.region))
    }

    /// The bytes of a buffer, once it has been filled.
    pub fn contents(&self, id: BufferId) -> Option<&Buffer> {
        self.entry(id)?.contents.as_ref()
    }

    /// Has plans read `input` where they name `placeholder`.
    pub fn bind(&mut self, placeholder: &Buffer, input: Buffer) {
        self.inputs.push((placeholder.id(), input));
    }

    /// The input that has been bound to `placeholder`, if one has.
    pub(crate) fn input(&self, placeholder: &Buffer) -> Option<&Buffer> {
        let mut all = self.layers().flat_map(|layer| &layer.inputs);
        all.find(|(id, _)| *id == placeholder.id()).map(|(_, input)| input)
    }

    /// The size of a buffer. A chunk counts for nothing here, since the step that reads it accounts for it.
    pub(crate) fn len_of(&self, id: BufferId) -> usize {
        self.entry(id).map_or(0, |entry| entry.bytes)
    }

    /// Whether a buffer is in this layer, and not in one beneath it.
    pub(crate) fn owns(&self, id: BufferId) -> bool {
        self.entries.contains_key(&id)
    }

    /// The total size of this layer's buffers.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The number of this layer's buffers.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Marks a scan or a gather as one that the executor goes through a block at a time.
    pub(crate) fn mark_sequential(&mut self, node: &Node, state_bytes: usize) {
        self.sequential.insert(node.id(), state_bytes);
    }

    /// If `node` is so marked, the bytes of state that it may keep.
    pub fn sequential(&self, node: &Node) -> Option<usize> {
        self.layers().find_map(|layer| layer.sequential.get(&node.id()).copied())
    }

    /// Forgets those marks, once the schedule that made them has run.
    pub fn clear_marks(&mut self) {
        self.sequential.clear();
    }

    /// The marks of this layer.
    pub(crate) fn marks(&self) -> Vec<(usize, usize)> {
        self.sequential.iter().map(|(&node, &bytes)| (node, bytes)).collect()
    }
}
