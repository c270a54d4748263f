//! What the program calls its objects: a search from the globals of its modules and the variables
//! of its running functions, nearest first.
//!
//! The keys of a dict are the program's data, so no name ever holds one.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use fsprof_profile::{Language, Library};
use rustc_hash::FxHashMap;

use super::CPython;
use super::containers::Buffer;
use super::types::{DICT_OF_TYPE, Type};
use crate::class::{Class, Object};
use crate::memory::is_pointer;

/// A census takes at most so many reads.
const READS: u32 = 12_000;
/// The pause before another one grows from the first of these to the second.
const PAUSES_NS: [u64; 2] = [200_000_000, 30_000_000_000];
const DEEPEST: usize = 4;
const MOST_CHILDREN: u64 = 1024;
const MOST_NAMES: usize = 1 << 15;
const FRAMES_OF_A_THREAD: usize = 4;

const DICT_OF_MODULE: u64 = 32;
const NAME_OF_MODULE: u64 = 64;
const NAME_OF_FUNCTION: u64 = 56;
const CODE_OF_FUNCTION: u64 = 64;
const CONSTANTS_OF_CODE: u64 = 40;
const DEFINITION_OF_BUILT_IN: u64 = 32;
const OBJECT_OF_VIEW: u64 = 80;
const CONTENT_OF_CELL: u64 = 32;

#[derive(Default)]
pub(super) struct Census {
    ways: FxHashMap<u64, Way>,
    /// By the address of their first element: the list or array, and the class of its elements.
    buffers: BTreeMap<u64, (u64, Buffer, Rc<Class>)>,
    /// Kept from one census to the next, since classes are compared by identity.
    element_classes: FxHashMap<(String, u64), Rc<Class>>,
    next_ns: u64,
    pause_ns: u64,
}

/// How an object was reached. Its name is spelled out only when it is wanted.
#[derive(Clone)]
struct Way {
    /// Where the pointer to it is stored.
    place: u64,
    /// The object that holds that place.
    parent: Option<u64>,
    step: Step,
}

#[derive(Clone)]
enum Step {
    /// A variable, by the string that names it.
    Variable(u64),
    /// The same in another object: a global of a module, or an attribute of a class.
    Key(u64),
    Attribute(String),
    Index(u64),
    Value,
    Constant(u64),
    /// The object goes by its parent's name, as the content of a cell does.
    Inside,
}

struct Search<'a> {
    python: &'a CPython,
    ways: FxHashMap<u64, Way>,
    queue: VecDeque<(u64, usize)>,
    buffers: Vec<(u64, Buffer, Rc<Type>)>,
}

impl CPython {
    pub(super) fn name_of(&self, object: u64, kind: &Type) -> Option<Rc<str>> {
        let found = || self.path(object, DEEPEST + 1);
        let name =
            self.own_name(object, kind).or_else(found).or_else(|| self.recount().then(found)?);
        name.map(Into::into)
    }

    /// The list or array that has an element at `address`.
    pub(super) fn element(&self, address: u64, wants_name: bool) -> Option<Object> {
        let found = || {
            let census = self.census.borrow();
            let (holder, buffer, class) = census.buffers.range(..=address).next_back()?.1;
            buffer.addresses.contains(&address).then_some(())?;
            let now = self.buffer(*holder, self.type_of(*holder)?.as_ref())?;
            (now.addresses.start == buffer.addresses.start && now.addresses.contains(&address))
                .then_some(())?;
            let suffix = if buffer.is_flattened { ".flat" } else { "" };
            let name = wants_name.then(|| self.path(*holder, DEEPEST + 1)).flatten();
            let name = name.map(|name| (name + suffix).into());
            Some(Object { start: buffer.addresses.start, class: class.clone(), name })
        };
        found().or_else(|| (wants_name && self.recount()).then(found)?)
    }

    /// For the objects that know their names.
    fn own_name(&self, object: u64, kind: &Type) -> Option<String> {
        let pointer = |offset| self.memory.pointer(object + offset);
        match kind {
            _ if kind.extends("type") => self.type_name(object),
            _ if kind.extends("function") => self.name(pointer(NAME_OF_FUNCTION)?),
            _ if kind.extends("module") => self.name(pointer(NAME_OF_MODULE)?),
            _ if kind.extends("code") => Some(self.code_name(object)? + ".__code__"),
            _ if kind.extends("builtin_function_or_method") => {
                let definition = pointer(DEFINITION_OF_BUILT_IN)?;
                let name = self.memory.c_string(self.memory.pointer(definition)?)?;
                let module = pointer(DEFINITION_OF_BUILT_IN + 16).and_then(|it| self.name(it));
                Some(module.map_or_else(|| name.clone(), |module| format!("{module}.{name}")))
            }
            _ => None,
        }
    }

    /// `None` unless each pointer on the way is still where the census found it.
    fn path(&self, object: u64, steps: usize) -> Option<String> {
        let Way { place, parent, step } = self.census.borrow().ways.get(&object)?.clone();
        self.memory.pointer(place).filter(|it| it & !1 == object)?;
        let parent = || {
            let (parent, steps) = (parent?, steps.checked_sub(1)?);
            let own = self.own_name(parent, self.type_of(parent)?.as_ref());
            own.or_else(|| self.path(parent, steps))
        };
        Some(match step {
            Step::Variable(name) => self.identifier(name)?,
            Step::Key(name) => match (parent()?, self.identifier(name)?) {
                (module, name) if module == "__main__" => name,
                (parent, name) => format!("{parent}.{name}"),
            },
            Step::Attribute(name) => format!("{}.{name}", parent()?),
            Step::Index(index) => format!("{}[{index}]", parent()?),
            Step::Value => format!("{}[…]", parent()?),
            Step::Constant(index) => format!("constant {index} of {}", parent()?),
            Step::Inside => parent()?,
        })
    }

    /// Takes a new census if one is due, and tells whether it did.
    fn recount(&self) -> bool {
        if self.now_ns < self.census.borrow().next_ns || self.memory.budget() < 2 * READS {
            return false;
        }
        let mut search = Search {
            python: self,
            ways: FxHashMap::default(),
            queue: VecDeque::new(),
            buffers: Vec::new(),
        };
        let least = self.memory.budget() - READS;
        search.add_globals(least);
        search.follow(least + READS / 4);
        search.add_locals(least);
        search.follow(least);
        let mut census = self.census.borrow_mut();
        census.ways = search.ways;
        census.buffers.clear();
        // The nearest name of some elements is inserted last.
        for (holder, buffer, kind) in search.buffers.into_iter().rev() {
            let class = census.elements_of(&kind, buffer.stride);
            census.buffers.insert(buffer.addresses.start, (holder, buffer, class));
        }
        census.pause_ns = (2 * census.pause_ns).clamp(PAUSES_NS[0], PAUSES_NS[1]);
        census.next_ns = self.now_ns + census.pause_ns;
        true
    }
}

impl Census {
    fn elements_of(&mut self, kind: &Type, stride: u64) -> Rc<Class> {
        let name = &kind.class.layout.name;
        let new = || {
            let mut class = Class::new(Language::Python, name, 0).of_library(true);
            class.add_elements("", 0, stride);
            Rc::new(class)
        };
        self.element_classes.entry((name.clone(), stride)).or_insert_with(new).clone()
    }
}

impl Search<'_> {
    fn follow(&mut self, least_budget: u32) {
        while self.python.memory.budget() > least_budget
            && let Some((object, depth)) = self.queue.pop_front()
        {
            let Some(kind) = self.python.type_of(object) else { continue };
            self.buffers
                .extend(self.python.buffer(object, &kind).map(|it| (object, it, kind.clone())));
            if depth < DEEPEST {
                self.expand(object, &kind, depth + 1);
            }
        }
        self.queue.clear();
    }

    /// Those of the program's own modules are followed further, and those of a library are not.
    fn add_globals(&mut self, least_budget: u32) {
        let python = self.python;
        let tables = python
            .interpreters()
            .filter_map(|it| python.memory.pointer(it + python.offsets.modules));
        let modules: Vec<_> =
            tables.flat_map(|table| python.dict(table)).map(|it| it.value).collect();
        let mut libraries = Vec::new();
        for module in modules.into_iter().take_while(|_| python.memory.budget() > least_budget) {
            let is_module = python.type_of(module).is_some_and(|it| it.extends("module"));
            let Some(dict) = python.memory.pointer(module + DICT_OF_MODULE).filter(|_| is_module)
            else {
                continue;
            };
            if self.is_of_the_program(module, dict) {
                self.add_keys(module, dict, Some(0));
            } else {
                libraries.push((module, dict));
            }
        }
        for (module, dict) in
            libraries.into_iter().take_while(|_| python.memory.budget() > least_budget)
        {
            self.add_keys(module, dict, None);
        }
    }

    fn add_locals(&mut self, least_budget: u32) {
        let python = self.python;
        for thread in python.threads().take_while(|_| python.memory.budget() > least_budget) {
            let first = python.memory.pointer(thread + python.offsets.current_frame);
            let previous = |&it: &u64| python.memory.pointer(it + python.offsets.previous_frame);
            for frame in std::iter::successors(first, previous).take(FRAMES_OF_A_THREAD) {
                self.add_variables(frame);
            }
        }
    }

    fn is_of_the_program(&self, module: u64, dict: u64) -> bool {
        /// `__file__` is among a module's first globals, after five that all have.
        const PLACES_OF_FILE: std::ops::Range<usize> = 5..8;
        let python = self.python;
        let name = python.memory.pointer(module + NAME_OF_MODULE).and_then(|it| python.name(it));
        let is_file = |key| python.identifier(key).is_some_and(|it| it == "__file__");
        let entries = python.dict(dict).into_iter().take(PLACES_OF_FILE.end);
        let file = || entries.skip(PLACES_OF_FILE.start).find(|it| is_file(it.key));
        name.is_some_and(|it| it == "__main__")
            || file()
                .and_then(|it| python.name(it.value))
                .is_some_and(|it| Library::of_file(&it).is_none())
    }

    fn add_variables(&mut self, frame: u64) -> Option<()> {
        let (python, offsets) = (self.python, &self.python.offsets);
        let code = python.memory.pointer(frame + offsets.frame_code)? & !1;
        python.type_of(code).filter(|it| it.extends("code"))?;
        let file = python.name(python.memory.pointer(code + offsets.code_file)?)?;
        Library::of_file(&file).is_none().then_some(())?;
        let names = self.items(python.memory.pointer(code + offsets.code_local_names)?)?;
        let first = frame + offsets.frame_locals;
        let values: Vec<u64> = python.memory.array(first, names.len() as u64)?;
        for (((_, name), value), place) in names.into_iter().zip(values).zip((first..).step_by(8)) {
            self.add(value & !1, Way { place, parent: None, step: Step::Variable(name) }, Some(0));
        }
        Some(())
    }

    fn add_keys(&mut self, parent: u64, dict: u64, depth: Option<usize>) {
        for entry in self.python.dict(dict) {
            let way = Way { place: entry.place, parent: Some(parent), step: Step::Key(entry.key) };
            self.add(entry.value, way, depth);
        }
    }

    /// Without a depth, it gets a name and is not looked into.
    fn add(&mut self, object: u64, way: Way, depth: Option<usize>) {
        if is_pointer(object) && self.ways.len() < MOST_NAMES && !self.ways.contains_key(&object) {
            self.ways.insert(object, way);
            self.queue.extend(depth.map(|depth| (object, depth)));
        }
    }

    /// Where each item of a list or a tuple is stored, and the item.
    fn items(&self, sequence: u64) -> Option<Vec<(u64, u64)>> {
        let places = self.python.items(sequence, self.python.type_of(sequence)?.as_ref())?;
        let count = ((places.end - places.start) / 8).min(MOST_CHILDREN);
        Some(
            places.clone().step_by(8).zip(self.python.memory.array(places.start, count)?).collect(),
        )
    }

    fn expand(&mut self, object: u64, kind: &Type, depth: usize) -> Option<()> {
        let python = self.python;
        let way = |place, step| Way { place, parent: Some(object), step };
        let pointer = |offset| python.memory.pointer(object + offset);
        if kind.extends("function") {
            let constants =
                python.memory.pointer(pointer(CODE_OF_FUNCTION)? + CONSTANTS_OF_CODE)?;
            for (index, (place, item)) in (0..).zip(self.items(constants)?) {
                self.add(item, way(place, Step::Constant(index)), None);
            }
        } else if kind.extends("type") {
            self.add_keys(object, pointer(DICT_OF_TYPE)?, Some(depth));
        } else if kind.extends("dict") {
            for entry in python.dict(object) {
                self.add(entry.value, way(entry.place, Step::Value), Some(depth));
            }
        } else if kind.extends("cell") || kind.extends("memoryview") {
            let offset = if kind.extends("cell") { CONTENT_OF_CELL } else { OBJECT_OF_VIEW };
            self.add(pointer(offset)?, way(object + offset, Step::Inside), Some(depth));
        } else if let Some(items) = self.items(object) {
            for (index, (place, item)) in (0..).zip(items) {
                self.add(item, way(place, Step::Index(index)), Some(depth));
            }
        } else if kind.class.layout.library.is_none() {
            for (name, offset) in &kind.attributes {
                let way = way(object + offset, Step::Attribute(name.clone()));
                self.add(pointer(*offset).unwrap_or(0), way, Some(depth));
            }
        }
        Some(())
    }
}
