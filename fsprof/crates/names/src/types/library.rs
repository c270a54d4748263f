//! What the types of standard libraries mean to the people who use them.

use std::rc::Rc;

use fsprof_profile::Language;

use super::object::Extent;
use super::{Type, TypeShape};
use crate::type_source::{ELEMENTS, Field, TypeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LibraryRole {
    Plain,
    /// It stands for one value, and its insides are the library's business.
    Opaque,
    /// It is another name for its one field.
    Transparent,
    /// It puts reference counts, a state or the links of a container beside its content.
    Counted,
}

const LAZY_VALUE: &str = "std::sync::lazy_lock::Data<";

/// A name that ends in `<` or `*` is a prefix.
const ROLES: &[(LibraryRole, &[&str])] = &[
    (
        LibraryRole::Opaque,
        &[
            "pthread_mutex_t",
            "pthread_rwlock_t",
            "pthread_cond_t",
            "pthread_barrier_t",
            "sem_t",
            "mtx_t",
            "cnd_t",
            "atomic_flag",
            "atomic_t",
            "atomic64_t",
            "struct spinlock",
            "struct raw_spinlock",
            "std::atomic*",
            "std::__atomic*",
            "std::mutex",
            "std::recursive_mutex",
            "std::timed_mutex",
            "std::shared_mutex",
            "std::condition_variable",
            "std::unique_ptr<",
            "std::shared_ptr<",
            "std::vector<",
            "std::basic_string<",
            "core::sync::atomic::Atomic*",
            "core::ptr::non_null::NonNull<",
            "core::ptr::unique::Unique<",
            "core::num::niche_types::*",
            "core::num::nonzero::NonZero<",
            "alloc::sync::Arc<",
            "alloc::rc::Rc<",
            "std::sys::sync::*",
            "std::sync::poison::Flag",
            "std::sync::once::Once",
            "std::sync::poison::once::Once",
            "sync/atomic.*",
            "sync.Mutex",
            "sync.RWMutex",
            "sync.WaitGroup",
        ],
    ),
    (
        LibraryRole::Transparent,
        &[
            "std::array<",
            "__gnu_cxx::__aligned_buffer<",
            "__gnu_cxx::__aligned_membuf<",
            "core::cell::UnsafeCell<",
            "core::cell::SyncUnsafeCell<",
            "core::cell::Cell<",
            "core::mem::manually_drop::ManuallyDrop<",
            "core::mem::maybe_dangling::MaybeDangling<",
            "core::mem::maybe_uninit::MaybeUninit<",
            "core::num::wrapping::Wrapping<",
            "core::pin::Pin<",
            LAZY_VALUE,
        ],
    ),
    (
        LibraryRole::Counted,
        &[
            "alloc::sync::ArcInner<",
            "alloc::rc::RcInner<",
            "alloc::rc::RcBox<",
            "std::sync::lazy_lock::LazyLock<",
            "std::sync::once_lock::OnceLock<",
            "std::_List_node<",
            "std::_Rb_tree_node<",
            "std::__detail::_Hash_node<",
            "std::__detail::_Hash_node_value*",
        ],
    ),
];

impl LibraryRole {
    pub(crate) fn of(name: &str) -> Self {
        // libc++ and libstdc++ version their names with an inline namespace.
        let plain = ["std::__1::", "std::__cxx11::"]
            .iter()
            .find_map(|namespace| Some(format!("std::{}", name.strip_prefix(namespace)?)));
        let name = plain.as_deref().unwrap_or(name);
        let matches = |pattern: &&str| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None if pattern.ends_with('<') => name.starts_with(pattern),
            None => name == *pattern,
        };
        let known = ROLES.iter().find(|(_, patterns)| patterns.iter().any(matches));
        known.map_or(Self::Plain, |&(role, _)| role)
    }
}

/// Whether it is libstdc++'s room for one value of its argument, declared as bytes.
pub(crate) fn is_buffer(name: &str) -> bool {
    name.starts_with("__gnu_cxx::__aligned_") && LibraryRole::of(name) == LibraryRole::Transparent
}

/// Whether `field`, of a [`LibraryRole::Counted`] type, is or holds the content.
pub(crate) fn is_content(field: &Field<Rc<Type>>) -> bool {
    let in_base = field.base_class && field.ty.role == LibraryRole::Counted;
    in_base || matches!(field.name.as_deref(), Some("data" | "value" | "_M_storage"))
}

/// Whether it is the union of a `LazyLock`, which holds its value for all but the first use.
pub(crate) fn is_lazy_value(name: &str) -> bool {
    name.starts_with(LAZY_VALUE)
}

/// Whether `field` is the state of one of Rust's locks, and not the data that it guards.
pub(crate) fn is_lock_state(ty: &Type, field: &str) -> bool {
    let is_lock = ["::mutex::Mutex", "::rwlock::RwLock"]
        .iter()
        .any(|lock| ty.name.split_once('<').is_some_and(|(path, _)| path.ends_with(lock)));
    matches!(field, "inner" | "poison") && ty.name.starts_with("std::sync::") && is_lock
}

/// Whether `field` is one that the C++ library keeps to itself, and leads to no content.
pub(crate) fn is_private(ty: &Type, field: &str) -> bool {
    ty.name.starts_with("std::")
        && field.starts_with('_')
        && ty.role == LibraryRole::Plain
        && tuple_position(ty).is_none()
}

/// Which element of a `std::tuple` the type holds, in libstdc++ or libc++.
pub(crate) fn tuple_position(ty: &Type) -> Option<u32> {
    let leaves = ["std::_Head_base<", "std::__1::__tuple_leaf<"];
    let arguments = leaves.iter().find_map(|leaf| ty.name.strip_prefix(leaf))?;
    arguments.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

/// If the type is what a closure or an OpenMP region has captured: the variable that `field` is.
pub(crate) fn captured_name<'a>(ty: &Type, field: &'a str, is_this: bool) -> Option<&'a str> {
    let path = ty.name.split('<').next().unwrap_or_default();
    match ty.language {
        Language::Rust if path.contains("_env#") => Some(field.trim_start_matches("_ref__")),
        Language::Cpp if ty.is_anonymous() || ty.name.starts_with("<lambda") => {
            // Only gcc marks the fields. Otherwise, nothing but a lambda calls a nameless type `this`.
            field.strip_prefix("__").or(is_this.then_some(field))
        }
        _ => ty.name.contains(".omp_data").then_some(field),
    }
}

pub(crate) fn is_floating(name: &str) -> bool {
    ["float", "double", "long double", "f32", "f64", "float32", "float64"].contains(&name)
}

/// The name of a Rust `thread_local!`, without what the macro puts inside it.
pub(crate) fn thread_local_name(name: &str) -> &str {
    name.split_once("::{constant#").map_or(name, |(key, _)| key)
}

/// rustc describes the last field of `ArcInner<[T]>` as if it were one `T`.
pub(crate) fn ends_in_slice(name: &str) -> bool {
    let argument = name.split_once('<').map_or("", |(_, argument)| argument);
    let sized =
        argument.rsplit_once(';').is_some_and(|(_, length)| length.matches(']').count() == 1);
    name.starts_with("alloc::")
        && LibraryRole::of(name) == LibraryRole::Counted
        && argument.starts_with('[')
        && !sized
}

/// The elements that a Rust collection keeps behind a pointer to bytes.
pub(crate) fn erased_element(ty: &Type) -> Option<(TypeId, Extent)> {
    let TypeShape::Record(record) = &ty.shape else { return None };
    match ty.name.split_once('<')?.0 {
        "alloc::raw_vec::RawVec" => Some((record.argument?, Extent::Elements)),
        "hashbrown::raw::RawTable" => Some((record.argument?, Extent::Buckets)),
        _ => None,
    }
}

/// Whether the pointer in this field leads to a row of elements, and not to one object.
pub(crate) fn leads_to_elements(ty: &Type, field: &str) -> bool {
    match field {
        ELEMENTS => true,
        // It points just past its element.
        "ptr" => ty.name.starts_with("hashbrown::raw::Bucket<"),
        "array" => ty.name.starts_with("[]"),
        "_M_start" | "__begin_" => ty.name.starts_with("std::"),
        _ => ty.name.contains("unique_ptr<") && ty.name.contains("[]"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_library_types_have_a_role() {
        for (name, role) in [
            ("std::atomic<long>", LibraryRole::Opaque),
            ("std::__1::atomic<long>", LibraryRole::Opaque),
            ("pthread_mutex_t", LibraryRole::Opaque),
            ("core::cell::UnsafeCell<u64>", LibraryRole::Transparent),
            ("alloc::sync::ArcInner<pool::Shared>", LibraryRole::Counted),
            ("struct pthread_args", LibraryRole::Plain),
            ("pthread_args_t", LibraryRole::Plain),
            ("std::mutex_guard", LibraryRole::Plain),
            ("mine::atomic<long>", LibraryRole::Plain),
        ] {
            assert_eq!(LibraryRole::of(name), role, "{name}");
        }
    }

    #[test]
    fn a_counted_slice_is_told_from_a_counted_array() {
        assert!(ends_in_slice("alloc::sync::ArcInner<[u64]>"));
        assert!(ends_in_slice("alloc::sync::ArcInner<[[u8; 4]]>"));
        assert!(!ends_in_slice("alloc::sync::ArcInner<[u64; 4]>"));
        assert!(!ends_in_slice("alloc::sync::ArcInner<u64>"));
    }
}
