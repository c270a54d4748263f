//! Calls the types of libraries, their insides and shared memory what their users call them.

use fsprof_profile::{Access, Language, RuntimeRole};

use crate::spelling;

pub(crate) const REFERENCE_COUNT: &str = "refcount";

/// The fields that count references, in libstdc++, libc++, Rust's library and `bytes`.
const COUNTING_FIELDS: [&str; 7] = [
    "_M_use_count",
    "_M_weak_count",
    "__shared_owners_",
    "__shared_weak_owners_",
    "strong",
    "weak",
    "ref_cnt",
];
/// What `shared_ptr` keeps its counts in.
const CONTROL_BLOCKS: [&str; 4] = [
    "std::_Sp_counted",
    "std::__1::__shared_count",
    "std::__1::__shared_weak_count",
    "_Atomic_word",
];
const NODES: [(&str, &str); 3] = [
    ("std::_Rb_tree_node", "a map or set"),
    ("std::_List_node", "a list"),
    ("std::__detail::_Hash_node", "an unordered map or set"),
];
const INLINE_NAMESPACES: [&str; 2] = ["__1::", "__cxx11::"];

/// Whether the access is to the count inside a library's smart pointer.
pub(crate) fn is_reference_count(access: &Access) -> bool {
    let name = &access.name;
    let type_name = name.type_name.as_deref().unwrap_or_default();
    let counts = |path: &str| path.split('.').any(|field| COUNTING_FIELDS.contains(&field));
    name.role == Some(RuntimeRole::ReferenceCount)
        || name.expression.as_ref().is_some_and(|it| counts(&it.internals))
        || type_name == "_Atomic_word"
        || (is_control_block(type_name)
            || ["alloc::", "bytes::"].iter().any(|it| type_name.starts_with(it)))
            && name.field.as_deref().is_some_and(counts)
}

/// The type that the user declared, for one that a library keeps behind it.
pub(crate) fn type_name(name: &str) -> String {
    let argument = |prefix| name.strip_prefix(prefix)?.strip_suffix('>');
    if is_control_block(name) {
        "shared_ptr".into()
    } else if let Some(content) = argument("alloc::sync::ArcInner<") {
        spelling::rust(&format!("Arc<{content}>"))
    } else if let Some(element) = argument("hchan<") {
        format!("chan {element}")
    } else if let Some((_, container)) = NODES.iter().find(|(node, _)| name.starts_with(node)) {
        format!("node of {container}")
    } else if name == "runtime.hchan" {
        "channel".into()
    } else if name.starts_with("alloc::") {
        spelling::rust(name)
    } else {
        INLINE_NAMESPACES.iter().fold(name.into(), |name, it| name.replace(it, ""))
    }
}

/// `pair.get<0>.hits` becomes `std::get<0>(pair).hits`.
pub(crate) fn path(path: &str, language: Language) -> String {
    const DEEPEST: usize = 8;
    if path.matches("get<").nth(DEEPEST).is_some() {
        return path.into();
    }
    let Some((before, rest)) = path.rsplit_once("get<").filter(|_| language != Language::Rust)
    else {
        return path.into();
    };
    match (rest.split_once('>'), before.strip_suffix('.'), before.strip_suffix("->")) {
        (Some((nth, after)), Some(tuple), _) => {
            format!("std::get<{nth}>({}){after}", self::path(tuple, language))
        }
        (Some((nth, after)), _, Some(pointer)) => {
            format!("std::get<{nth}>(*{}){after}", self::path(pointer, language))
        }
        _ if before.is_empty() => format!("std::{path}"),
        _ => path.into(),
    }
}

/// The kernel gives shared memory the names of files that nobody made.
pub(crate) fn mapping(path: &str) -> String {
    let path = path.strip_suffix(" (deleted)").unwrap_or(path);
    if path == "/dev/zero" {
        "anonymous shared memory".into()
    } else if path == "/anon_hugepage" {
        "anonymous huge pages".into()
    } else if let Some(key) = path.strip_prefix("/SYSV") {
        match key.trim_start_matches('0') {
            "" => "a private SysV segment".into(),
            key => format!("SysV segment 0x{key}"),
        }
    } else if let Some(name) = path.strip_prefix("/memfd:") {
        format!("memfd {name}")
    } else if let Some(name) = path.strip_prefix("/dev/shm/") {
        format!("POSIX shared memory /{name}")
    } else {
        path.rsplit('/').next().unwrap_or(path).into()
    }
}

fn is_control_block(type_name: &str) -> bool {
    CONTROL_BLOCKS.iter().any(|it| type_name.starts_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_called_what_was_declared() {
        for (name, familiar) in [
            ("std::_Sp_counted_base<(__gnu_cxx::_Lock_policy)2>", "shared_ptr"),
            ("alloc::sync::ArcInner<app::Config>", "Arc<Config>"),
            ("alloc::sync::Arc<str, alloc::alloc::Global>", "Arc<str>"),
            ("hchan<int>", "chan int"),
            ("std::__1::mutex", "std::mutex"),
            ("struct conn", "struct conn"),
        ] {
            assert_eq!(type_name(name), familiar);
        }
    }

    #[test]
    fn a_tuple_is_taken_apart_with_get() {
        for (folded, written) in [
            ("get<1>", "std::get<1>"),
            ("s->pair.get<0>.hits", "std::get<0>(s->pair).hits"),
            ("p->get<0>.get<1>", "std::get<1>(std::get<0>(*p))"),
            ("target<int>", "target<int>"),
        ] {
            assert_eq!(path(folded, Language::Cpp), written);
        }
    }

    #[test]
    fn shared_memory_is_named_for_what_it_is() {
        for (path, name) in [
            ("/dev/zero (deleted)", "anonymous shared memory"),
            ("/SYSV0052e2c1 (deleted)", "SysV segment 0x52e2c1"),
            ("/SYSV00000000 (deleted)", "a private SysV segment"),
            ("/memfd:ring (deleted)", "memfd ring"),
            ("/dev/shm/queue", "POSIX shared memory /queue"),
            ("/var/db/index", "index"),
        ] {
            assert_eq!(mapping(path), name);
        }
    }
}
