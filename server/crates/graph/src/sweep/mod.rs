//! Decides how a computation goes through more chunks than memory holds, reading each about once.
//!
//! Goals are halved together until a task's chunks fit a window. Whether a cut is good is not derived
//! from the ops: both halves are planned, and their chunks are counted. So any program streams that can.

mod frontier;
mod needs;
mod piece;
mod slabs;

use std::cmp::Reverse;

use arrayd_tensor::{ByteCount, Error, error};

use self::frontier::Frontier;
pub use self::needs::Needs;
pub use self::piece::{Goal, Piece};
pub use self::slabs::{Slabs, shared_goals, slab_of_chunks};
use crate::{Cache, Kernel, Plan};

/// The times that a chunk may be read for want of memory.
const MOST_PASSES: f64 = 16.0;

/// More pieces than this are not cut together.
const MOST_IN_STEP: usize = 32;

/// So few chunks gain nothing from being taken apart.
const FEW_CHUNKS: usize = 4;

/// The memory that a sweep has.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// All that it could take now.
    pub free: usize,
    /// The bytes of the chunks that one task should hold.
    pub window: usize,
}

/// Pieces of different goals, which are computed while the same chunks are at hand.
#[derive(Debug)]
pub struct Task<'g> {
    /// The pieces.
    pub pieces: Vec<Piece<'g>>,
    /// Whether a task that does not follow at once needs some of its chunks too.
    pub shares_chunks: bool,
    /// The times that its chunks are read, through the cuts that were made for want of memory.
    passes: f64,
}

/// What to do with a task.
#[derive(Debug)]
pub enum Move<'g> {
    /// Read these chunks, and compute it.
    Run(Task<'g>, Needs<'g>),
    /// Do one task and then the other.
    Split([Task<'g>; 2]),
    /// Compute the goals, together with one task, and keep them until the other task is done.
    Defer {
        /// The goals.
        goals: Vec<Goal<'g>>,
        /// The pieces that do not need them.
        along: Task<'g>,
        /// The pieces that do.
        after: Task<'g>,
    },
    /// It cannot be done in this room.
    Refuse(Error),
}

/// Two lists of pieces, with the bytes of each one's chunks.
struct Cut<'g> {
    pieces: [Vec<Piece<'g>>; 2],
    bytes: [usize; 2],
}

impl Cut<'_> {
    fn total(&self) -> usize {
        self.bytes[0].saturating_add(self.bytes[1])
    }
}

impl<'g> Task<'g> {
    /// A task that nothing has been cut from.
    pub fn new(pieces: Vec<Piece<'g>>) -> Self {
        Self { pieces, shares_chunks: false, passes: 1.0 }
    }

    /// The best move, where what is in `cache` need not be computed.
    pub fn judge(self, room: Room, cache: &dyn Cache) -> Move<'g> {
        let each: Vec<_> = self.pieces.iter().map(|piece| piece.needs(cache)).collect();
        let needs: Needs<'g> = each.iter().cloned().collect();
        let (bytes, count) = (needs.bytes(), needs.count());
        if bytes <= room.window || count == 1 {
            return Move::Run(self, needs);
        }

        let mut cuts = Vec::new();
        for cut in self.cuts(&each, cache) {
            if cut.total() <= bytes {
                return self.split(cut, false, 1.0);
            }
            cuts.push(cut);
        }
        // Halves that meet within one chunk follow one another, so that it is still at hand.
        let is_shorter = |cut: &Cut<'_>| cut.bytes.iter().all(|&half| half < bytes);
        let meets = |cut: &Cut<'_>| cut.total() - bytes <= needs.one_of_each();
        if let Some(at) = cuts.iter().position(|cut| meets(cut) && is_shorter(cut)) {
            return self.split(cuts.swap_remove(at), false, 1.0);
        }
        if bytes <= (2 * needs.one_of_each()).min(room.free / 2) {
            return Move::Run(self, needs);
        }
        if let Some(deferred) = self.defer(room.free / 4, room.window, true, cache) {
            return deferred;
        }
        // Chunks that both halves need are still at hand if they are few, and cost little if they are a small share.
        let at_hand = room.window.max(bytes / count * 2);
        let is_fair = |cut: &Cut<'_>| cut.total() - bytes <= at_hand.max(bytes / 4) && is_shorter(cut);
        cuts.sort_by_key(|cut| (!is_fair(cut), cut.total(), cut.bytes[0].max(cut.bytes[1])));
        let best = cuts.into_iter().next();
        let best = match best {
            Some(cut) if is_fair(&cut) => {
                let shares = cut.total() - bytes > bytes / count * 2;
                return self.split(cut, shares, 1.0);
            }
            best => best,
        };

        let fits = bytes <= room.free / 4 * 3;
        if bytes <= room.free / 4 || (fits && count <= FEW_CHUNKS) {
            return Move::Run(self, needs);
        }
        if self.pieces.len() > 1 {
            let cut = self.apart(&each);
            return self.split(cut, true, 1.0);
        }
        if let Some(deferred) = self.defer(room.free / 2, 0, false, cache) {
            return deferred;
        }
        let passes = best.as_ref().map_or(f64::INFINITY, |cut| cut.total() as f64 / bytes as f64);
        match best {
            _ if fits => Move::Run(self, needs),
            Some(cut) if self.passes * passes <= MOST_PASSES => self.split(cut, true, passes),
            _ => Move::Refuse(refusal(&self.pieces[0].plan(cache), room.free / 4 * 3)),
        }
    }

    fn with(&self, pieces: Vec<Piece<'g>>) -> Self {
        Self { pieces, ..*self }
    }

    fn split(&self, cut: Cut<'g>, shares_chunks: bool, passes: f64) -> Move<'g> {
        let (shares_chunks, passes) = (self.shares_chunks || shares_chunks, self.passes * passes);
        Move::Split(cut.pieces.map(|pieces| Self { pieces, shares_chunks, passes }))
    }

    /// The ways to halve the task, given what `each` piece needs.
    fn cuts(&self, each: &[Needs<'g>], cache: &dyn Cache) -> impl Iterator<Item = Cut<'g>> {
        let lead = (0..each.len()).min_by_key(|&at| Reverse(each[at].bytes()));
        let lead = lead.filter(|_| each.len() <= MOST_IN_STEP).into_iter();
        let in_step = lead.flat_map(move |lead| {
            self.pieces[lead].halves().map(move |halves| self.follow(lead, halves, each, cache))
        });
        (each.len() > 1).then(|| self.apart(each)).into_iter().chain(in_step)
    }

    /// Half of the pieces on each side.
    fn apart(&self, each: &[Needs<'g>]) -> Cut<'g> {
        let halves = [0..each.len() / 2, each.len() / 2..each.len()];
        Cut {
            bytes: halves.clone().map(|half| each[half].iter().cloned().collect::<Needs<'_>>().bytes()),
            pieces: halves.map(|half| self.pieces[half].to_vec()),
        }
    }

    /// The `halves` of the piece at `lead`, with each other piece cut or placed so as to add the fewest chunks.
    fn follow(&self, lead: usize, halves: [Piece<'g>; 2], each: &[Needs<'g>], cache: &dyn Cache) -> Cut<'g> {
        let mut needs = halves.each_ref().map(|half| half.needs(cache));
        let mut pieces = halves.map(|half| vec![half]);
        for (at, piece) in self.pieces.iter().enumerate().filter(|(at, _)| *at != lead) {
            let whole = Some((piece.clone(), each[at].clone()));
            let halved =
                piece.halves().map(|halves| halves.map(|half| Some((half.clone(), half.needs(cache)))));
            let ways = [[whole.clone(), None], [None, whole]].into_iter().chain(halved);
            let cost = |side: usize, part: &Option<(Piece<'g>, Needs<'g>)>| {
                part.as_ref().map_or_else(|| needs[side].bytes(), |(_, more)| needs[side].with(more).bytes())
            };
            let best = ways.min_by_key(|way| cost(0, &way[0]).saturating_add(cost(1, &way[1])));
            for (side, part) in best.into_iter().flatten().enumerate() {
                let Some((piece, more)) = part else { continue };
                needs[side] = needs[side].with(&more);
                pieces[side].push(piece);
            }
        }
        Cut { pieces, bytes: needs.each_ref().map(Needs::bytes) }
    }

    /// Puts off the pieces that are made from stages which fit the `room`, if there are any.
    fn defer(
        &self,
        mut room: usize,
        small: usize,
        funnels_only: bool,
        cache: &dyn Cache,
    ) -> Option<Move<'g>> {
        let (mut goals, mut along, mut after) = (Vec::new(), Vec::new(), Vec::new());
        for piece in &self.pieces {
            let plan = piece.plan(cache);
            let (frontier, before) = (Frontier::new(&plan), goals.len());
            let wanted = |at| !funnels_only || frontier.is_funnel(at);
            frontier.choose(piece.is(plan.last()), small, &mut room, &mut goals, wanted);
            let reads_a_goal = || {
                let earlier = |id| goals.iter().any(|goal: &Goal<'_>| goal.node.id == id);
                plan.stages.iter().any(|stage| earlier(stage.node.id))
            };
            if goals.len() > before || reads_a_goal() { &mut after } else { &mut along }.push(piece.clone());
        }
        (!goals.is_empty()).then(|| Move::Defer { goals, along: self.with(along), after: self.with(after) })
    }
}

/// Why a plan cannot be computed a part at a time in `room`.
fn refusal(plan: &Plan<'_>, room: usize) -> Error {
    let reason = plan.stages.iter().rev().filter(|stage| stage.node.reads_chunks()).find_map(|stage| {
        let is_large = |operand: usize| stage.operands[operand].layout.size() > room / 64;
        match &stage.kernel {
            Kernel::Routine { routine, .. } => {
                Some(format!("a {} needs its lines or matrices whole", routine.name()))
            }
            Kernel::Scan { .. } => Some("a running total needs its lines whole".into()),
            Kernel::MatMul => Some("a matrix product needs its rows and columns whole".into()),
            Kernel::Scatter { .. } if is_large(0) => Some("a write by index needs its target whole".into()),
            Kernel::Gather { .. } | Kernel::Search { .. } if is_large(0) => {
                Some("a look-up needs its table whole".into())
            }
            _ => None,
        }
    });
    let reason =
        reason.unwrap_or_else(|| "its elements are needed in an order that runs across the chunks".into());
    let needs = Needs::of(plan.reads());
    let name = needs.arrays().max_by_key(|(_, count)| *count).and_then(|(node, _)| node.chunked());
    error!(
        TooLarge,
        "array {:?} cannot be streamed through this program, since {reason}: that takes {} of chunks at once, \
         and there is room for {} (--memory)",
        name.map_or("", |(_, name)| name),
        ByteCount(needs.bytes()),
        ByteCount(room)
    )
}
