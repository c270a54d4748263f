//! How each language keeps data apart.

use fsprof_profile::{
    Access, Array, DataName, Language, Layout, LayoutKind, MemoryMode, Profile, Variable, Written,
};

use crate::spelling;
use crate::spelling::unqualified;
use crate::subject::ProblemView;

/// `CachePadded` spans two lines on x86-64 and arm64, where neighbouring lines are fetched together.
const CACHE_PADDED: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    C,
    Kernel,
    Cpp,
    Rust,
    Go,
    Fortran,
}

/// A variable or a member, as it is declared today.
#[derive(Clone, Copy)]
pub(crate) struct Declarator<'a> {
    pub name: &'a str,
    pub type_name: Option<&'a str>,
    pub array: Option<Array>,
    pub written: Option<&'a Written>,
}

impl<'a> Declarator<'a> {
    /// `name` is that of an access to the variable.
    pub(crate) fn variable(variable: &'a Variable, name: &'a DataName) -> Self {
        let (type_name, written) = (name.type_name.as_deref(), variable.written.as_ref());
        Self { name: &variable.name, type_name, array: name.array, written }
    }

    /// The element's type, and the length of each rank.
    fn parts(self) -> (&'a str, Vec<String>) {
        let (type_name, lengths) = match self.written {
            Some(written) => (written.type_name.as_str(), written.lengths.clone()),
            None => {
                (self.type_name.unwrap_or("…"), self.array.iter().map(|it| it.length).collect())
            }
        };
        let text = |length: Option<u64>| length.map(|it| it.to_string()).unwrap_or_default();
        (type_name, lengths.into_iter().map(text).collect())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Syntax {
    pub(crate) dialect: Dialect,
    pub line: u64,
}

impl Syntax {
    /// `None` if nothing tells what the program is written in, or no compiler lays its data out.
    pub(crate) fn of(profile: &Profile, view: &ProblemView) -> Option<Self> {
        // A program in any language may use the C library's types.
        let is_native = |it: &&Access| profile.runtime(it).is_none();
        let mut accesses: Vec<_> = view.accesses().filter(is_native).collect();
        accesses.sort_by_key(|access| {
            let is_wrapper = access.name.layout.is_some_and(|it| profile.layouts[it].wrapper);
            (is_wrapper, access.name.type_name.as_deref() != view.subject.type_name)
        });
        let mut languages = accesses.into_iter().flat_map(|access| {
            let of_type = access.name.layout.map(|layout| profile.layouts[layout].language);
            let of_code = access.name.expression.iter().map(|it| it.language);
            access
                .name
                .variable
                .iter()
                .map(|variable| variable.language)
                .chain(of_code)
                .chain(of_type)
        });
        let in_kernel = view.lines.iter().all(|line| line.mode() == MemoryMode::Kernel);
        let dialect = in_kernel.then_some(Dialect::Kernel).or_else(|| {
            languages.find_map(|language| match language {
                Language::C => Some(Dialect::C),
                Language::Cpp => Some(Dialect::Cpp),
                Language::Rust => Some(Dialect::Rust),
                Language::Go => Some(Dialect::Go),
                Language::Fortran => Some(Dialect::Fortran),
                Language::Java | Language::Python | Language::Unknown => None,
            })
        })?;
        Some(Self { dialect, line: profile.run.line_size.into() })
    }

    /// If not, padding takes the place of alignment.
    pub(crate) fn can_align(self) -> bool {
        !matches!(self.dialect, Dialect::Go | Dialect::Fortran)
    }

    /// The alignment that [`Self::aligned`] and [`Self::wrapped`] give.
    pub(crate) fn cell(self) -> u64 {
        if self.dialect == Dialect::Rust { self.line.max(CACHE_PADDED) } else { self.line }
    }

    /// A member, changed to start a line.
    pub(crate) fn aligned(self, member: Declarator) -> Vec<String> {
        let (line, name) = (self.line, member.name);
        let declaration = self.declaration(member);
        match self.dialect {
            Dialect::C => vec![format!("_Alignas({line}) {declaration}")],
            Dialect::Cpp => vec![format!("alignas({line}) {declaration}")],
            Dialect::Kernel => vec![declaration.replace(';', " ____cacheline_aligned_in_smp;")],
            Dialect::Rust if is_position(name) => {
                vec![format!("CachePadded<{}>,", self.type_of(member))]
            }
            Dialect::Rust => vec![format!("{name}: CachePadded<{}>,", self.type_of(member))],
            Dialect::Go => vec![self.padding(), declaration],
            Dialect::Fortran => {
                vec![self.padding().replace("pad(", &format!("pad_{name}(")), declaration]
            }
        }
    }

    /// A bit field, which takes no `alignas`, changed to start a line.
    pub(crate) fn aligned_bits(self, member: Declarator, bits: u16) -> String {
        let width = format!(" : {bits} __attribute__((aligned({})));", self.line);
        self.declaration(member).replace(';', &width)
    }

    /// A variable, changed to start a line.
    pub(crate) fn aligned_variable(self, variable: Declarator) -> Vec<String> {
        let name = unqualified(variable.name);
        let (type_name, padding) = (self.type_of(variable), self.padding());
        match self.dialect {
            Dialect::Rust => vec![format!("static {name}: CachePadded<{type_name}>")],
            Dialect::Go => {
                vec![format!("var {name} struct {{ {padding}; value {type_name}; {padding} }}")]
            }
            Dialect::Fortran => {
                let value = self.declaration(Declarator { name: "value", ..variable });
                vec![
                    format!("type :: padded; {padding}; {value}; end type"),
                    format!("type(padded) :: {name}"),
                ]
            }
            _ => self.aligned(Declarator { name, ..variable }),
        }
    }

    /// A struct of the program's own, changed so that no two values share a line.
    pub(crate) fn aligned_type(self, layout: &Layout) -> Vec<String> {
        let (line, name) = (self.line, unqualified(&layout.name));
        let is_anonymous = layout.name.ends_with("{…}");
        vec![match self.dialect {
            Dialect::C | Dialect::Kernel if is_anonymous => {
                format!("struct __attribute__((aligned({line}))) {{ … }}")
            }
            Dialect::Cpp if is_anonymous => format!("struct alignas({line}) {{ … }}"),
            Dialect::C | Dialect::Kernel => match layout.name.split_once(' ') {
                Some((keyword, tag)) => {
                    format!("{keyword} __attribute__((aligned({line}))) {tag} {{ … }};")
                }
                None => format!("typedef struct __attribute__((aligned({line}))) {{ … }} {name};"),
            },
            Dialect::Cpp => format!("struct alignas({line}) {name} {{ … }};"),
            Dialect::Rust => {
                let generics = if layout.name.contains('<') { "<…>" } else { "" };
                let first = layout.members.first().and_then(|member| member.name.as_deref());
                let body = if first.is_some_and(is_position) { "(…);" } else { " { … }" };
                format!("#[repr(align({line}))] struct {name}{generics}{body}")
            }
            // It goes first, since every check for nil reads a struct's first byte.
            Dialect::Go => format!("type {name} struct {{ {}; … }}", self.padding()),
            Dialect::Fortran => format!("type :: {name}; {}; …; end type", self.padding()),
        }]
    }

    /// A new type, to use in place of one that the program cannot change.
    pub(crate) fn wrapped(self, type_name: &str) -> Vec<String> {
        let value =
            Declarator { name: "value", type_name: Some(type_name), array: None, written: None };
        vec![match self.dialect {
            Dialect::Rust => format!("CachePadded<{}>", self.type_of(value)),
            Dialect::Go => {
                format!("type padded struct {{ {}; {} }}", self.padding(), self.declaration(value))
            }
            Dialect::Fortran => {
                format!("type :: padded; {}; {}; end type", self.padding(), self.declaration(value))
            }
            _ => format!("struct padded {{ {} }};", self.aligned(value).concat()),
        }]
    }

    /// What it takes for memory on the heap to start a line, if an aligned type is not enough.
    pub(crate) fn allocator(self) -> Option<String> {
        let line = self.line;
        match self.dialect {
            Dialect::C => Some(format!(
                "Allocate it with aligned_alloc({line}, size): malloc ignores alignment."
            )),
            Dialect::Cpp => {
                Some("From C++17 on, new honours that alignment; malloc does not.".into())
            }
            Dialect::Kernel => {
                Some("Allocate it from a cache made with SLAB_HWCACHE_ALIGN.".into())
            }
            Dialect::Rust | Dialect::Go | Dialect::Fortran => None,
        }
    }

    /// Whether the program's author can add to the type's declaration.
    pub(crate) fn owns(self, layout: &Layout) -> bool {
        // A tuple has no declaration to put an attribute on.
        let nameless = layout.name.starts_with('(') && self.dialect != Dialect::Kernel;
        layout.kind == LayoutKind::Struct && !layout.wrapper && !nameless && !self.imports(layout)
    }

    /// Whether the type comes from the system or from a library. A profile of schema 1 does not say.
    pub(crate) fn imports(self, layout: &Layout) -> bool {
        const LIBRARIES: [&str; 5] = ["std::", "core::", "alloc::", "sync.", "sync/"];
        let system =
            layout.declaration.as_ref().is_some_and(|it| it.file.starts_with("/usr/include/"));
        let library = self.dialect != Dialect::Kernel
            && LIBRARIES.iter().any(|it| layout.name.starts_with(it));
        system || library || layout.library.is_some()
    }

    pub(crate) fn declaration(self, declared: Declarator) -> String {
        let (name, type_name) = (declared.name, self.type_of(declared));
        match self.dialect {
            Dialect::Rust => format!("{name}: {type_name},"),
            Dialect::Go => format!("{name} {type_name}"),
            Dialect::Fortran => {
                let ranks: String =
                    declared.parts().1.iter().flat_map(|it| ["[", it, "]"]).collect();
                format!(
                    "{type_name} :: {}",
                    Language::Fortran.spell_path(&format!("{name}{ranks}"))
                )
            }
            _ => {
                let ranks = declared.parts().1.into_iter();
                c_declaration(
                    &type_name,
                    &ranks.fold(name.into(), |it, rank| format!("{it}[{rank}]")),
                )
            }
        }
    }

    fn type_of(self, declared: Declarator) -> String {
        let (type_name, lengths) = declared.parts();
        let type_name = match self.dialect {
            Dialect::Rust => spelling::rust(type_name),
            Dialect::Go => spelling::go(type_name),
            _ => spelling::cpp(type_name),
        };
        lengths.iter().rfold(type_name, |element, length| match self.dialect {
            Dialect::Rust => format!("[{element}; {length}]"),
            Dialect::Go => format!("[{length}]{element}"),
            _ => element,
        })
    }

    pub(crate) fn padding(self) -> String {
        match self.dialect {
            Dialect::Fortran => format!("integer(1) :: pad({})", self.line),
            _ => format!("_ [{}]byte", self.line),
        }
    }
}

/// Whether it names a field of a tuple.
pub(crate) fn is_position(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_digit())
}

/// The name of a pointer to a function or to an array goes inside its type.
fn c_declaration(type_name: &str, name: &str) -> String {
    if let Some(result) = type_name.strip_suffix(" () *") {
        format!("{result} (*{name})(…);")
    } else if let Some(element) = type_name.strip_suffix("[] *") {
        format!("{element} (*{name})[…];")
    } else if type_name.contains("(*)") && !type_name.ends_with('>') {
        type_name.replacen("(*)", &format!("(*{name})"), 1) + ";"
    } else {
        let space = if type_name.ends_with('*') { "" } else { " " };
        format!("{type_name}{space}{name};")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_goes_where_c_wants_it() {
        for (type_name, name, wanted) in [
            ("long", "hits", "long hits;"),
            ("char *", "names[4]", "char *names[4];"),
            ("void () *", "done", "void (*done)(…);"),
            ("int () *", "hooks[2]", "int (*hooks[2])(…);"),
            ("long[] *", "rows", "long (*rows)[…];"),
            ("std::atomic<void (*)(int)>", "done", "std::atomic<void (*)(int)> done;"),
        ] {
            assert_eq!(c_declaration(type_name, name), wanted);
        }
    }
}
