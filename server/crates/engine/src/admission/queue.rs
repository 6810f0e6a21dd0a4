//! The reservations and the waiters of each tenant, and the order in which waiters are served.

use std::collections::BTreeMap;
use std::task::Waker;

use arrayd_fair::TenantId;
use arrayd_memory::Memory;

/// Work is small if it needs no more than one of this many parts of the budget, beyond what it holds.
const SMALL_PARTS: usize = 16;

/// Reservations together leave one of this many parts of the budget to what is charged without one, such as
/// connections and streamed uploads.
const HEADROOM_PARTS: usize = 32;

/// A token's reservation leaves free one part in this many of what the token's other reservations hold. So a flood
/// takes about six sevenths of the budget, while one request may still take all of it.
const RIVALS_PARTS: usize = 6;

/// A request that holds this many bytes counts as begun.
const BEGUN: usize = 1 << 20;

/// Within a tenant, each lane is first come, first served, and gives way to those before it.
///
/// Begun work goes before new work of its size. Behind new uploads, a request would wait for the very memory that
/// its own inputs keep from them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    BegunSmall,
    Small,
    BegunLarge,
    Large,
}

impl Lane {
    pub fn of(memory: &Memory, bytes: usize) -> Self {
        let has_begun = memory.held() >= BEGUN;
        let is_small = bytes.saturating_sub(memory.held()) <= memory.limit() / SMALL_PARTS;
        match (has_begun, is_small) {
            (true, true) => Self::BegunSmall,
            (false, true) => Self::Small,
            (true, false) => Self::BegunLarge,
            (false, false) => Self::Large,
        }
    }

    fn is_large(self) -> bool {
        self >= Self::BegunLarge
    }
}

/// Identifies a waiter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub tenant: TenantId,
    lane: Lane,
    serial: u64,
}

/// Sorts waiters in the order of service: small work first, then the tenant that has reserved least, then the tenant
/// that was served longest ago.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_large: bool,
    reserved: usize,
    last_served: u64,
    lane: Lane,
    serial: u64,
}

/// A tenant that has reservations or waiters.
#[derive(Default)]
struct Share {
    waiting: BTreeMap<(Lane, u64), Waker>,
    reservations: usize,
    /// The sum of its reservations.
    reserved: usize,
    /// The serial number of its last reservation, or else of its first waiter.
    last_served: u64,
}

/// A live reservation.
struct Granted {
    memory: Memory,
    tenant: TenantId,
    /// What it adds to its tenant's sum.
    bytes: usize,
}

#[derive(Default)]
pub struct Queue {
    /// The reservations, by their serial numbers.
    granted: BTreeMap<u64, Granted>,
    tenants: BTreeMap<TenantId, Share>,
    /// The large waiter that lets nobody pass for now.
    pub closed_by: Option<Place>,
    pub last_serial: u64,
}

impl Queue {
    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn reservations(&self) -> usize {
        self.granted.len()
    }

    pub fn waiting(&self) -> usize {
        self.tenants.values().map(|share| share.waiting.len()).sum()
    }

    pub fn waiting_of(&self, tenant: TenantId) -> usize {
        self.tenants.get(&tenant).map_or(0, |share| share.waiting.len())
    }

    /// Adds a waiter, which is not woken until it [has a waker](Self::set_waker).
    pub fn join(&mut self, tenant: TenantId, lane: Lane) -> Place {
        let serial = self.next_serial();
        let share =
            self.tenants.entry(tenant).or_insert_with(|| Share { last_served: serial, ..Share::default() });
        share.waiting.insert((lane, serial), Waker::noop().clone());
        Place { tenant, lane, serial }
    }

    pub fn set_waker(&mut self, place: Place, waker: &Waker) {
        self.share(place.tenant).waiting.insert((place.lane, place.serial), waker.clone());
    }

    pub fn leave(&mut self, place: Place) {
        self.share(place.tenant).waiting.remove(&(place.lane, place.serial));
        self.closed_by.take_if(|closer| *closer == place);
        self.forget_if_idle(place.tenant);
        self.wake();
    }

    /// Records the reservation that `memory` has just made, and returns its serial number.
    pub fn add(&mut self, tenant: TenantId, memory: &Memory) -> u64 {
        let serial = self.next_serial();
        self.granted.insert(serial, Granted { memory: memory.clone(), tenant, bytes: 0 });
        let share = self.share(tenant);
        share.reservations += 1;
        share.last_served = serial;
        self.update(serial);
        serial
    }

    /// Records that a reservation has changed its size, which may change the order of the tenants.
    pub fn update(&mut self, serial: u64) {
        let Some(granted) = self.granted.get_mut(&serial) else { return };
        let (tenant, new) = (granted.tenant, granted.memory.reserved());
        let old = std::mem::replace(&mut granted.bytes, new);
        let share = self.share(tenant);
        share.reserved = share.reserved - old + new;
        if self.tenants.len() > 1 {
            self.wake();
        }
    }

    pub fn remove(&mut self, serial: u64) {
        let Some(Granted { tenant, bytes, .. }) = self.granted.remove(&serial) else { return };
        let share = self.share(tenant);
        share.reservations -= 1;
        share.reserved -= bytes;
        self.forget_if_idle(tenant);
        self.wake();
    }

    fn share(&mut self, tenant: TenantId) -> &mut Share {
        self.tenants.entry(tenant).or_default()
    }

    fn forget_if_idle(&mut self, tenant: TenantId) {
        let share = self.share(tenant);
        if share.reservations == 0 && share.waiting.is_empty() {
            self.tenants.remove(&tenant);
        }
    }

    fn rank(&self, Place { tenant, lane, serial }: Place) -> Rank {
        let share = self.tenants.get(&tenant);
        Rank {
            is_large: lane.is_large(),
            reserved: share.map_or(0, |share| share.reserved),
            last_served: share.map_or(u64::MAX, |share| share.last_served),
            lane,
            serial,
        }
    }

    /// Each tenant's first waiter in the lanes from `lane` on.
    fn heads(&self, lane: Lane) -> impl Iterator<Item = Place> {
        self.tenants.iter().filter_map(move |(&tenant, share)| {
            let (&(lane, serial), _) = share.waiting.range((lane, 0)..).next()?;
            Some(Place { tenant, lane, serial })
        })
    }

    /// The waiter whose turn it is.
    pub fn front(&self) -> Option<Place> {
        self.closed_by.or_else(|| self.heads(Lane::BegunSmall).min_by_key(|&place| self.rank(place)))
    }

    pub fn first_large(&self) -> Option<Place> {
        self.heads(Lane::BegunLarge).min_by_key(|&place| self.rank(place))
    }

    /// Whether work of `tenant` in `lane` may take memory without joining the queue.
    pub fn lets_pass(&self, tenant: TenantId, lane: Lane) -> bool {
        let newcomer = Place { tenant, lane, serial: u64::MAX };
        self.closed_by.is_none() && self.front().is_none_or(|front| self.rank(newcomer) < self.rank(front))
    }

    /// Whether new work at `place` is ahead of another tenant's begun work of its size.
    pub fn holds_up_begun(&self, place: Place) -> bool {
        let begun = match place.lane {
            Lane::Small => Lane::BegunSmall,
            Lane::Large => Lane::BegunLarge,
            Lane::BegunSmall | Lane::BegunLarge => return false,
        };
        self.heads(begun).any(|other| other.lane == begun && other.tenant != place.tenant)
    }

    /// Sends the tenant of `place` behind the others that have reserved as much.
    pub fn skip_turn(&mut self, place: Place) {
        let serial = self.next_serial();
        self.share(place.tenant).last_served = serial;
        self.closed_by.take_if(|closer| *closer == place);
        let next = [self.front(), self.first_large()].into_iter().flatten();
        next.filter(|&next| next != place).for_each(|next| self.wake_at(next));
    }

    /// Wakes the only two waiters that a change to the queue can concern.
    pub fn wake(&self) {
        [self.front(), self.first_large()].into_iter().flatten().for_each(|place| self.wake_at(place));
    }

    fn wake_at(&self, Place { tenant, lane, serial }: Place) {
        self.tenants[&tenant].waiting[&(lane, serial)].wake_by_ref();
    }

    /// The bytes that a reservation of `tenant` through `memory` must leave free.
    pub fn headroom(&self, tenant: TenantId, memory: &Memory) -> usize {
        let share = self.tenants.get(&tenant).filter(|_| tenant.has_rivals());
        let others = share.map_or(0, |share| share.reserved.saturating_sub(memory.reserved()));
        (memory.limit() / HEADROOM_PARTS).max(others / RIVALS_PARTS)
    }

    /// Whether `tenant` could reserve `bytes` if all reservations after number `serial` ended.
    pub fn would_fit_without_later(
        &self,
        serial: u64,
        tenant: TenantId,
        memory: &Memory,
        bytes: usize,
    ) -> bool {
        let later = self.granted.range(serial + 1..).map(|(_, other)| other.bytes.max(other.memory.held()));
        let room = later.fold(memory.held() + memory.available(), usize::saturating_add);
        self.granted.range(..=serial).next().is_none()
            || bytes.saturating_add(self.headroom(tenant, memory)) <= room
    }
}
