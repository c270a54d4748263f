//! Which source line of a compiled method makes an access.
//!
//! By default the JVM records source lines only for calls and safepoints, and the nearest of those
//! is often in another method. But the accessed field is known. So this finds each bytecode that
//! uses it, in all that may have been inlined, and keeps the frames and lines on which they agree.

use std::rc::Rc;

use fsprof_common::sighting::Usage;
use fsprof_profile::{Frames, RuntimeRole, is_of_the_jdk};
use rustc_hash::{FxHashMap, FxHashSet};

use super::HotSpot;
use super::bytecode::{Operation, Pools, Reference, operations};
use super::classes::{PRIMITIVES, class_name, type_name};
use super::methods::Method;
use crate::runtime::Accessed;

const MOST_METHODS: usize = 256;
/// No longer method is inlined by default (`FreqInlineSize`).
const LONGEST_INLINED: usize = 325;
/// A graph can take so many reads, and is useless if they run out half-way.
const READS_OF_A_GRAPH: u32 = 15_000;
/// Their methods become single instructions.
const ACCESSORS: [&str; 3] =
    ["jdk.internal.misc.Unsafe", "sun.misc.Unsafe", "java.lang.invoke.VarHandle"];

/// All that may have been inlined into one method, which comes first.
pub(super) struct CallGraph {
    methods: Vec<Rc<Method>>,
    /// With the index of the method that each calls.
    calls: FxHashSet<(Point, usize)>,
    uses: Vec<(Point, Use)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Point {
    method: usize,
    line: Option<u32>,
}

enum Use {
    Field {
        class: Option<String>,
        name: String,
        descriptor: String,
        writes: bool,
    },
    Element {
        kinds: &'static str,
        writes: bool,
    },
    /// Through one of the `ACCESSORS`.
    Indirect(Usage),
    Monitor,
}

struct Builder<'a> {
    jvm: &'a HotSpot,
    graph: CallGraph,
    pools: Pools<'a>,
    /// The index of each method, unless it cannot be inlined.
    indexes: FxHashMap<u64, Option<usize>>,
    class_names: FxHashMap<u64, Option<String>>,
}

impl CallGraph {
    /// `scopes` are the chains of methods that the JVM says it has inlined, the innermost first.
    pub(super) fn read(
        jvm: &HotSpot,
        root: Rc<Method>,
        scopes: impl Iterator<Item = Vec<(u64, u32)>>,
    ) -> Option<Self> {
        (jvm.vm.memory.budget() >= READS_OF_A_GRAPH).then_some(())?;
        let indexes = [(root.address, Some(0))].into_iter().collect();
        let graph = Self { methods: vec![root], calls: FxHashSet::default(), uses: Vec::new() };
        let (pools, class_names) = (Pools::new(jvm), FxHashMap::default());
        let mut builder = Builder { jvm, graph, pools, indexes, class_names };
        for chain in scopes {
            for &[(callee, _), (caller, position)] in chain.array_windows().rev() {
                if let Some(caller) = builder.include(caller, usize::MAX) {
                    builder.call(builder.graph.point(caller, position), callee, usize::MAX);
                }
            }
        }
        let mut next = 0;
        while next < builder.graph.methods.len() {
            builder.expand(next);
            next += 1;
        }
        (jvm.vm.memory.budget() > 0).then_some(builder.graph)
    }

    pub(super) fn frames_of(&self, accessed: Accessed<'_>) -> Frames {
        let (mut points, mut frames) = (self.makers(accessed), Vec::new());
        while frames.len() < self.methods.len() {
            self.narrow(&mut points, accessed.object.name.as_deref().unwrap_or_default());
            let Some(&Point { method, line }) = points.first() else { break };
            if points.iter().any(|it| it.method != method) {
                break;
            }
            frames.push(
                self.methods[method]
                    .frame(line.filter(|_| points.iter().all(|it| it.line == line))),
            );
            if method == 0 {
                return frames.into();
            }
            points = self.calls.iter().filter(|it| it.1 == method).map(|it| it.0).collect();
        }
        frames.push(self.methods[0].frame(None));
        frames.into()
    }

    fn point(&self, method: usize, position: u32) -> Point {
        Point { method, line: self.methods[method].line(position) }
    }

    /// Where the bytecodes are that can make the access.
    fn makers(&self, Accessed { object, offset, usage }: Accessed<'_>) -> Vec<Point> {
        let class = &object.class;
        let Some(member) = class.member_at(offset) else { return Vec::new() };
        let role = class.role_at(offset);
        let is_card = matches!(role, Some(RuntimeRole::Card | RuntimeRole::ConditionalCard));
        let is_lock = matches!(role, Some(RuntimeRole::ObjectHeader | RuntimeRole::Monitor));
        let kind = PRIMITIVES.iter().find(|it| it.1 == member.type_name).map_or('L', |it| it.0);
        let is_plain = |writes: bool| usage != Usage::Atomic && usage.writes() == writes;
        let is_relative = |name: &String| class.ancestry.contains(name);
        let makes = |point: &Point, used: &Use| match used {
            Use::Field { descriptor, writes, .. } if is_card => *writes && descriptor.len() > 1,
            Use::Element { kinds, writes } if is_card => *writes && *kinds == "L",
            Use::Monitor => is_lock && usage.writes(),
            _ if is_card || is_lock => false,
            Use::Field { class, name, writes, .. } => {
                member.name.as_ref() == Some(name)
                    && is_plain(*writes)
                    && (class.as_ref().is_none_or(is_relative) || role.is_some())
            }
            Use::Element { kinds, writes } => {
                member.array.is_some() && kinds.contains(kind) && is_plain(*writes)
            }
            Use::Indirect(how) => {
                *how == usage
                    && (self
                        .reads(*point)
                        .any(|it| type_name(it.1) == class.layout.name && member.array.is_some())
                        || is_relative(&self.methods[point.method].holder))
            }
        };
        let those = |test: &dyn Fn(&Point, &Use) -> bool| -> Vec<_> {
            self.uses.iter().filter(|it| test(&it.0, &it.1)).map(|it| it.0).collect()
        };
        // A class may also use a handle to the field of another.
        Some(those(&makes))
            .filter(|it| !it.is_empty() || usage != Usage::Atomic || is_lock)
            .unwrap_or_else(|| those(&|_, used| matches!(used, Use::Indirect(Usage::Atomic))))
    }

    /// The name and the descriptor of each field that a line reads.
    fn reads(&self, point: Point) -> impl Iterator<Item = (&String, &String)> {
        self.uses.iter().filter(move |it| it.0 == point).filter_map(|it| match &it.1 {
            Use::Field { name, descriptor, writes: false, .. } => Some((name, descriptor)),
            _ => None,
        })
    }

    /// Drops the lines that read another field of the owner's type, and not the owner.
    fn narrow(&self, points: &mut Vec<Point>, owner: &str) {
        let field = owner.rsplit('.').next().and_then(|it| it.split('[').next());
        let reads = |point| self.reads(point);
        let is_owner = |name: &String| Some(name.as_str()) == field;
        let all = points.iter().flat_map(|&point| reads(point));
        let Some((_, wanted)) = all.into_iter().find(|it| is_owner(it.0)) else { return };
        points
            .retain(|&it| reads(it).any(|it| is_owner(it.0)) || reads(it).all(|it| it.1 != wanted));
    }
}

impl Builder<'_> {
    fn include(&mut self, method: u64, longest: usize) -> Option<usize> {
        *self.indexes.entry(method).or_insert_with(|| {
            let methods = &mut self.graph.methods;
            (methods.len() < MOST_METHODS).then_some(())?;
            methods.push(self.jvm.method(method).filter(|it| it.bytecode.len() <= longest)?);
            Some(methods.len() - 1)
        })
    }

    fn call(&mut self, from: Point, callee: u64, longest: usize) {
        let callee = self.include(callee, longest);
        self.graph.calls.extend(callee.map(|callee| (from, callee)));
    }

    fn expand(&mut self, index: usize) {
        let method = self.graph.methods[index].clone();
        // What an accessor does inside never runs.
        if ACCESSORS.contains(&method.holder.as_str())
            || method.holder.starts_with("java.lang.invoke.")
        {
            return;
        }
        for (position, operation) in operations(&method.bytecode) {
            let point = self.graph.point(index, position);
            let reference = self.pools.reference(method.pool, operation);
            let used = match operation {
                Operation::Element { kinds, writes } => Some(Use::Element { kinds, writes }),
                Operation::Monitor => Some(Use::Monitor),
                Operation::Field { writes, .. } => reference.and_then(|it| self.field(it, writes)),
                Operation::Call { .. } => reference.and_then(|it| self.follow(point, it)),
            };
            self.graph.uses.extend(used.map(|used| (point, used)));
        }
    }

    fn field(&mut self, reference: Reference, writes: bool) -> Option<Use> {
        let (class, vm) = (self.class_name(reference), &self.jvm.vm);
        if class.as_ref().is_some_and(|it| !is_of_the_jdk(it)) {
            self.jvm.statics.include(reference.klass?);
        }
        let (name, descriptor) = (vm.symbol(reference.name)?, vm.symbol(reference.descriptor)?);
        Some(Use::Field { class, name, descriptor, writes })
    }

    fn follow(&mut self, from: Point, reference: Reference) -> Option<Use> {
        if !ACCESSORS.contains(&self.class_name(reference)?.as_str()) {
            let target = self.pools.target(reference)?;
            self.call(from, target, LONGEST_INLINED);
            return None;
        }
        let name = self.jvm.vm.symbol(reference.name)?;
        let starts = |prefixes: &[&str]| prefixes.iter().any(|it| name.starts_with(it));
        let usages = [
            (&["getAnd", "compareAnd", "weakCompareAnd"][..], Usage::Atomic),
            (&["get"], Usage::Read),
            (&["put", "set"], Usage::Write),
        ];
        Some(Use::Indirect(usages.into_iter().find(|it| starts(it.0))?.1))
    }

    fn class_name(&mut self, reference: Reference) -> Option<String> {
        let read = |&klass: &u64| Some(class_name(&self.jvm.internal_name(klass)?));
        self.class_names.entry(reference.klass?).or_insert_with_key(read).clone()
    }
}
