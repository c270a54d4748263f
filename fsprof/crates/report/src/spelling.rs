//! Turns the names that debug info gives types into names that source code can use.

/// Arguments that have a default, and that stable Rust may not even name.
const RUST_DEFAULTS: [&str; 2] = [", alloc::alloc::Global", ", std::hash::random::RandomState"];

/// Without paths, since those lead through private modules.
pub(crate) fn rust(type_name: &str) -> String {
    let name = RUST_DEFAULTS.iter().fold(type_name.to_owned(), |name, it| name.replace(it, ""));
    each_path(&name, |path| path.rsplit("::").next().unwrap_or(path))
}

/// A package goes by the last part of its import path, and `main` cannot be imported.
pub(crate) fn go(type_name: &str) -> String {
    each_path(type_name, |path| {
        let name = path.rsplit('/').next().unwrap_or(path);
        name.strip_prefix("main.").unwrap_or(name)
    })
}

/// What has no name needs none within its own file.
pub(crate) fn cpp(type_name: &str) -> String {
    type_name.replace("(anonymous namespace)::", "")
}

/// A name as its declaration has it: without keyword, scope, package or arguments.
pub fn unqualified(name: &str) -> &str {
    // A class within a template is named after the arguments.
    let nested = name.rsplit_once(">::").map(|it| it.1).filter(|it| !it.contains('>'));
    let head = nested.or(name.split(['<', '[']).next()).unwrap_or(name);
    head.rsplit([':', ' ', '.'])
        .next()
        .filter(|bare| !bare.is_empty() && !bare.ends_with(')'))
        .unwrap_or(name)
}

/// gcc names a parallel region after its function, and gfortran after that function's symbol.
pub(crate) fn without_openmp_suffix(function: &str) -> &str {
    match function.split_once("._omp_fn.") {
        Some(("MAIN__", _)) => "main",
        Some((symbol, _)) => symbol.rsplit("_MOD_").next().unwrap_or(symbol),
        None => function,
    }
}

fn each_path(text: &str, shorten: impl Fn(&str) -> &str) -> String {
    let ends_path = |it: char| "<>()[]*&,; ".contains(it);
    text.split_inclusive(ends_path).map(shorten).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_class_is_not_taken_for_its_template() {
        assert_eq!(unqualified("tbb::map<int, a<b>::c>::node"), "node");
        assert_eq!(unqualified("tbb::map<int, a<b>::c>"), "map");
    }

    #[test]
    fn a_type_is_spelled_as_a_program_would() {
        assert_eq!(rust("std::sync::poison::mutex::Mutex<u32>"), "Mutex<u32>");
        assert_eq!(rust("[alloc::vec::Vec<&app::Job, alloc::alloc::Global>; 2]"), "[Vec<&Job>; 2]");
        assert_eq!(cpp("std::array<(anonymous namespace)::Sums, 2>"), "std::array<Sums, 2>");
        assert_eq!(go("sync/atomic.Int64"), "atomic.Int64");
        assert_eq!(go("map[main.Key]*example.com/a/pool.Job"), "map[Key]*pool.Job");
    }
}
