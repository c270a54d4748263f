//! The JVM's own data that a program's threads share without knowing it.

use std::ops::Range;
use std::rc::Rc;

use fsprof_profile::{Language, RuntimeRole};

use super::HotSpot;
use super::heap::{HAS_MONITOR, Header, LOCK_BITS};
use super::vm::Vm;
use crate::class::{Class, Object, Stability};
use crate::memory::is_pointer;

pub(super) struct Internals {
    /// Empty under a collector that has none.
    cards: Range<u64>,
    card_table: Rc<Class>,
    klass: Rc<Class>,
    monitor: Rc<Class>,
}

impl Internals {
    pub(super) fn read(vm: &Vm) -> Option<Self> {
        let internal = |name, size| Class::new(Language::Java, name, size).of_library(true);
        let marks_always = vm.has_flag("UseParallelGC") || vm.has_flag("UseSerialGC");
        let mut card_table = internal("card table", 0);
        card_table.add_elements("byte", 0, 1);
        let is_conditional = !marks_always || vm.has_flag("UseCondCardMark");
        card_table.roles.push((
            0,
            if is_conditional { RuntimeRole::ConditionalCard } else { RuntimeRole::Card },
        ));
        let cards = || {
            let barriers = vm.pointer(0, "BarrierSet::_barrier_set")?;
            let table = vm.pointer(barriers, "CardTableBarrierSet::_card_table")?;
            let start = vm.pointer(table, "CardTable::_byte_map")?;
            Some(start..start.checked_add(vm.get(table, "CardTable::_byte_map_size")?)?)
        };

        let mut klass = internal("class metadata", vm.number("Klass")?).sealed();
        let cache = vm.number("Klass::_secondary_super_cache")?;
        klass.add("secondary-superclass cache", "", cache, 8);
        klass.add("secondary superclasses", "", vm.number("Klass::_secondary_supers")?, 8);
        klass.add("superclasses", "", vm.number("Klass::_primary_supers[0]")?, 64);
        klass.add("(shape)", "", 0, cache);
        klass.roles.push((cache, RuntimeRole::SupertypeCache));
        klass.stability = Stability::Permanent;

        let size = vm.number("ObjectMonitor")?;
        let mut monitor = internal("monitor", size).sealed();
        monitor.add("monitor", "", 0, size);
        monitor.roles.push((0, RuntimeRole::Monitor));

        Some(Self {
            cards: if marks_always || vm.has_flag("UseG1GC") { cards()? } else { 0..0 },
            card_table: card_table.into(),
            klass: klass.into(),
            monitor: monitor.into(),
        })
    }

    pub(super) fn card(&self, address: u64) -> Option<Object> {
        self.cards
            .contains(&address)
            .then(|| Object::new(self.cards.start, self.card_table.clone()))
    }
}

impl HotSpot {
    /// For an address outside the heap.
    pub(super) fn internal_object(&self, address: u64) -> Option<Object> {
        self.klass_around(address).or_else(|| self.monitor_around(address))
    }

    /// Only its first fields are searched for, which can share a line with the cache.
    fn klass_around(&self, address: u64) -> Option<Object> {
        let reach = self.vm.number("Klass::_secondary_super_cache")? + 64;
        let mut starts = (0..reach / 8).filter_map(|word| address.checked_sub(8 * word));
        starts.find_map(|start| {
            let name = Some(self.class(start)?.layout.name.as_str().into());
            Some(Object { start, class: self.internals.klass.clone(), name })
        })
    }

    /// A monitor has a handle to its object, whose header says that it has a monitor.
    fn monitor_around(&self, address: u64) -> Option<Object> {
        let (size, handle) =
            (self.vm.number("ObjectMonitor")?, self.vm.number("ObjectMonitor::_object")?);
        let first = (address + 8).checked_sub(size)?;
        let handles: Vec<u64> = self.vm.memory.array(first + handle, size / 8)?;
        let mut candidates = (first..).step_by(8).zip(handles).filter(|it| is_pointer(it.1));
        candidates.find_map(|(start, handle)| {
            let object = self.heap.behind_handle(&self.vm, handle)?;
            let mark: u64 = self.vm.memory.get(object)?;
            // A compact header has no room for the monitor's address.
            let is_in_table =
                self.heap.header == Header::Compact && mark & LOCK_BITS == HAS_MONITOR;
            (is_in_table || mark == start | HAS_MONITOR).then_some(())?;
            let class = &self.object_at(object)?.0.class.layout;
            let owner = class.library.as_ref().and_then(|_| self.owner(object));
            let name = Some(owner.unwrap_or_else(|| class.name.clone()).into());
            Some(Object { start, class: self.internals.monitor.clone(), name })
        })
    }
}
