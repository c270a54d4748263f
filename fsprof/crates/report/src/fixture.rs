//! Builds small profiles for tests, from types, objects and the threads that touch them.

#![expect(clippy::missing_panics_doc, reason = "a panic fails the test")]

use fsprof_common::counter::{Class, Counter};
use fsprof_profile::saved::Schema1Line;
use fsprof_profile::{
    Access, Address, Array, Basis, Container, Cpu, DataName, Declaration, Frame, Language, Layout,
    LayoutKind, Line, Member, Module, Profile, Region, Site, Thread, Variable, Verdict,
};

use super::{Filter, Report};

const SAMPLES_PER_ACCESS: u64 = 100;
const WEIGHT_PER_ACCESS: u64 = 10_000;

/// The profile with problems, by the verdicts that its lines were given.
pub fn judged(profile: &Profile) -> Profile {
    let (mut judged, half) =
        (profile.clone(), Schema1Line { false_share: 0.5, ..Schema1Line::default() });
    fsprof_analysis::handoffs::adopt(&mut judged, &vec![half; profile.lines.len()]);
    judged
}

/// Of the profile as it is, if it has problems, and otherwise of the [`judged`] one.
pub fn report(profile: &Profile, filter: &Filter) -> Report<'static> {
    let profile = if profile.problems.is_empty() { judged(profile) } else { profile.clone() };
    Report::new(Box::leak(Box::new(profile)), filter)
}

pub struct Fixture {
    pub profile: Profile,
    language: Language,
}

/// A value in memory, or the first element of an array.
#[derive(Clone, Copy, Default)]
pub struct Object {
    pub address: u64,
    pub layout: Option<usize>,
    pub global: Option<&'static str>,
    pub length: Option<u64>,
}

impl Object {
    pub fn heap(address: u64, layout: usize) -> Self {
        Self { address, layout: Some(layout), ..Self::default() }
    }

    pub fn global(name: &'static str, address: u64, layout: usize) -> Self {
        Self { global: Some(name), ..Self::heap(address, layout) }
    }

    #[must_use]
    pub fn times(self, length: u64) -> Self {
        Self { length: Some(length), ..self }
    }
}

impl Fixture {
    pub fn new(language: Language) -> Self {
        let mut profile = Profile::default();
        (profile.run.duration_s, profile.run.frequency_hz) = (10.0, Some(400));
        profile.run.line_size = 64;
        profile.run.cpus = (0..2).map(|id| Cpu { id, core: Some(id), node: Some(id) }).collect();
        (profile.totals.samples, profile.totals.resolved) = (7934, 7458);
        profile.totals.weight = 20 * WEIGHT_PER_ACCESS;
        profile.modules.push(Module { path: "/opt/server".into(), ..Module::default() });
        Self { profile, language }
    }

    /// A connection whose identity shares a line with its receive counters.
    pub fn connection(language: Language) -> Self {
        let mut fixture = Self::new(language);
        let fields =
            [("saddr", 4), ("daddr", 4), ("bytes_rx", 8), ("options", 44), ("last_ack", 4)];
        let conn = Object::global("conn", 0x4000, fixture.layout("struct net_conn", &fields));
        fixture.read("lookup", conn, 0);
        fixture.read("lookup", conn, 4);
        fixture.write("packets", conn, 8).reads = SAMPLES_PER_ACCESS;
        fixture.write("packets", conn, 60);
        fixture
    }

    /// Has every thread so far run in a container, in a process that is the first there.
    #[must_use]
    pub fn contained(mut self, name: &str) -> Self {
        for thread in &mut self.profile.threads {
            thread.container = Some(Container { name: Some(name.into()), ..Container::default() });
            thread.container_pid = Some(1);
        }
        self
    }

    /// A struct of unsigned integers, or of byte arrays where none has the size. Without fields, it
    /// is a number of 8 bytes.
    pub fn layout(&mut self, name: &str, fields: &[(&str, u64)]) -> usize {
        let declaration = |line| Some(Declaration { file: "src/types.h".into(), line });
        let (mut members, mut end) = (Vec::new(), 0_u64);
        for (&(name, size), line) in fields.iter().zip(11..) {
            let alignment = if [1, 2, 4, 8].contains(&size) { size } else { 1 };
            let offset = end.next_multiple_of(alignment);
            end = offset + size;
            members.push(Member {
                name: Some(name.into()),
                type_name: format!("u{}", alignment * 8),
                offset,
                size,
                alignment,
                array: (alignment != size).then_some(Array { stride: 1, length: Some(size) }),
                declaration: declaration(line),
                ..Member::default()
            });
        }
        self.profile.layouts.push(Layout {
            name: name.into(),
            kind: if fields.is_empty() { LayoutKind::Scalar } else { LayoutKind::Struct },
            language: self.language,
            size: end.next_multiple_of(8).max(8),
            alignment: 8,
            declaration: declaration(10),
            wrapper: false,
            library: None,
            members,
        });
        self.profile.layouts.len() - 1
    }

    pub fn read(&mut self, thread: &str, object: Object, offset: u64) -> &mut Access {
        self.touch(thread, object, offset, Counter::Load)
    }

    pub fn write(&mut self, thread: &str, object: Object, offset: u64) -> &mut Access {
        self.touch(thread, object, offset, Counter::Store)
    }

    /// A new line starts as false sharing.
    fn touch(&mut self, thread: &str, object: Object, offset: u64, kind: Counter) -> &mut Access {
        let (address, line_size) = (object.address + offset, u64::from(self.profile.run.line_size));
        let (name, size) = self.name(object, offset);
        let (thread, writes) = (self.thread(thread), kind == Counter::Store);
        let mut access = Access {
            address: Address(address),
            offset: u16::try_from(address % line_size).unwrap(),
            size: Some(size),
            thread,
            site: self.site(if writes { "update" } else { "inspect" }, 0),
            cpus: vec![u32::from(thread % 2 == 1)],
            reads: u64::from(!writes) * SAMPLES_PER_ACCESS,
            writes: u64::from(writes) * SAMPLES_PER_ACCESS,
            samples: SAMPLES_PER_ACCESS,
            weight: WEIGHT_PER_ACCESS,
            region: match object.global {
                Some(_) => Region::Module { module: 0, address: Address(address) },
                None => Region::Mapping { name: "[heap]".into(), offset: Address(address) },
            },
            name,
            ..Access::default()
        };
        access.counters.add(Class::NONE.with(kind), access.samples, access.weight);

        let (lines, start) = (&mut self.profile.lines, Address(address - address % line_size));
        let place = find_or_add(
            lines,
            |line| line.address == start,
            || Line {
                address: start,
                verdict: Verdict::FalseSharing,
                basis: Some(Basis::ConcurrentSamples),
                ..Line::default()
            },
        );
        let line = &mut lines[place];
        line.samples += access.samples;
        line.weight += access.weight;
        line.counters.add(Class::NONE.with(kind), access.samples, access.weight);
        let place = line.accesses.partition_point(|other| other.offset <= access.offset);
        line.accesses.insert(place, access);
        &mut line.accesses[place]
    }

    fn name(&self, object: Object, offset: u64) -> (DataName, u16) {
        let Some(layout) = object.layout.map(|layout| &self.profile.layouts[layout]) else {
            return (DataName::default(), 8);
        };
        let (element, within) = (offset / layout.size, offset % layout.size);
        let member = layout.members.iter().rfind(|member| member.offset <= within);
        let field = member.and_then(|member| member.name.clone());
        let name = DataName {
            variable: object.global.map(|name| Variable {
                name: name.into(),
                size: layout.size * object.length.unwrap_or(1),
                offset,
                declaration: Some(Declaration { file: "src/main.c".into(), line: 5 }),
                language: self.language,
                ..Variable::default()
            }),
            index: object.global.and(object.length).map(|_| format!("[{element}]")),
            type_name: Some(layout.name.clone()),
            type_size: Some(layout.size),
            type_offset: Some(within),
            folded_field: field.clone(),
            field,
            layout: object.layout,
            object: Some(Address(object.address + offset - within)),
            array: object.length.map(|length| Array { stride: layout.size, length: Some(length) }),
            ..DataName::default()
        };
        (name, member.map_or(8, |member| u16::try_from(member.alignment).unwrap()))
    }

    fn thread(&mut self, name: &str) -> usize {
        let tid = 4113 + u32::try_from(self.profile.threads.len()).unwrap();
        let (name, program) = (Some(name.to_owned()), Some("server".into()));
        let thread = Thread { pid: 4112, tid, name: name.clone(), program, ..Thread::default() };
        find_or_add(&mut self.profile.threads, |thread| thread.name == name, || thread)
    }

    pub fn site(&mut self, function: &str, module: usize) -> usize {
        let number = u32::try_from(self.profile.sites.len()).unwrap();
        let frame = Frame {
            function: Some(function.into()),
            file: Some("src/main.c".into()),
            line: Some(100 + number),
        };
        let address = Address(0x1200 + 16 * u64::from(number));
        let site = Site { module: Some(module), address, frames: vec![frame], ..Site::default() };
        let is_it = |site: &Site| site.frames[0].function.as_deref() == Some(function);
        find_or_add(&mut self.profile.sites, is_it, || site)
    }
}

fn find_or_add<T>(
    list: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    make: impl FnOnce() -> T,
) -> usize {
    list.iter().position(is_it).unwrap_or_else(|| {
        list.push(make());
        list.len() - 1
    })
}
