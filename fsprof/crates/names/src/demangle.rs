//! Turns linkers' names into programmers' names.

use cpp_demangle::DemangleOptions;

/// The qualified name, without parameters, hash, or the suffix of a clone such as `.isra.0`.
pub(crate) fn demangle(symbol: &str) -> String {
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return format!("{name:#}");
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    let cpp = || {
        let mangled = symbol.split('.').next().filter(|name| name.starts_with("_Z"))?;
        cpp_demangle::Symbol::new(mangled).ok()?.demangle_with_options(&options).ok()
    };
    cpp().unwrap_or_else(|| symbol.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, name) in [
            ("_ZN3net7Session4sendEPKcm", "net::Session::send"),
            ("_ZN3net7Session4sendEPKcm.isra.0", "net::Session::send"),
            ("_ZN3netL5statsE", "net::stats"),
            ("_ZN4pool5STATS17h0123456789abcdefE", "pool::STATS"),
            ("_RNvCs1234_4pool5STATS", "pool::STATS"),
            ("main.(*Pool).run", "main.(*Pool).run"),
            // A valid mangled type, but no mangled name.
            ("i", "i"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
