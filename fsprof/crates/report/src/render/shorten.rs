//! Makes C++ and Rust names fit a column, giving up the least telling parts first.

use textwrap::core::display_width;

use crate::spelling;

/// `name`, at most `width` columns wide.
pub fn shorten(name: &str, width: usize) -> String {
    let steps: [fn(&str) -> String; 6] = [
        |name| fold(name, ['(', ')'], 1),
        |name| keep_scopes(name, 1),
        |name| fold(name, ['<', '>'], 2),
        |name| fold(name, ['<', '>'], 1),
        |name| keep_scopes(name, 0),
        |name| name.replace("(…)", ""),
    ];
    let mut name = name.to_owned();
    for step in steps {
        if display_width(&name) <= width {
            break;
        }
        name = step(&name);
    }
    clip(&name, width)
}

/// The same for a type or a variable. It keeps the outermost scope, which says whose the type is:
/// `tokio::…::Mutex` is not what `mutex::Mutex` suggests.
pub(crate) fn shorten_type(name: &str, width: usize) -> String {
    let head = &name[..name.find(['<', '(']).unwrap_or(name.len())];
    match (head.split_once("::"), head.rsplit_once("::")) {
        (Some((outermost, inner)), Some((_, last)))
            if display_width(name) > width
                && inner != last
                && display_width(outermost) + 5 < width / 2 =>
        {
            let room = width - display_width(outermost) - display_width("::…::");
            format!("{outermost}::…::{}", shorten(&format!("{last}{}", &name[head.len()..]), room))
        }
        _ => shorten(name, width),
    }
}

/// Cuts the middle out of `text` if it is wider than `width`: both ends tell names apart.
pub(crate) fn clip(text: &str, width: usize) -> String {
    if display_width(text) <= width {
        return text.into();
    }
    let Some(room) = width.checked_sub(1) else { return String::new() };
    let tail: Vec<_> = fitting(text.chars().rev(), room / 2).collect();
    fitting(text.chars(), room - room / 2).chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// The last part of a path.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn fitting(characters: impl Iterator<Item = char>, width: usize) -> impl Iterator<Item = char> {
    characters.scan(width, |room, character| {
        *room = room.checked_sub(display_width(character.encode_utf8(&mut [0; 4])))?;
        Some(character)
    })
}

/// Replaces what lies `limit` or more brackets deep with an ellipsis. A bracket that does not
/// follow a name is part of one, as in `<T as Trait>::run` and Go's `(*pool).get`.
fn fold(name: &str, [open, close]: [char; 2], limit: usize) -> String {
    let (mut folded, mut depth, mut previous) = (String::new(), 0, ' ');
    for character in name.chars() {
        let follows_name = previous.is_alphanumeric() || matches!(previous, '_' | '>');
        if character == close && depth > 0 && previous != '-' {
            depth -= 1;
        }
        if depth < limit {
            folded.push(character);
        } else if !folded.ends_with('…') {
            folded.push('…');
        }
        if character == open && (follows_name || depth > 0) {
            depth += 1;
        }
        previous = character;
    }
    if depth == 0 { folded } else { name.into() }
}

/// Keeps `scopes` of the scopes in front of each name: `a::b::c` with one is `b::c`.
fn keep_scopes(name: &str, scopes: usize) -> String {
    let name = spelling::cpp(name);
    let ends_path = |character: char| !character.is_alphanumeric() && !"_:".contains(character);
    let trim = |path: &str| {
        // What follows `>::` or precedes `::{closure}` is nothing without the part before it.
        let kept = if path.starts_with("::") {
            usize::MAX
        } else {
            scopes + usize::from(path.ends_with('{'))
        };
        path.rmatch_indices("::").nth(kept).map_or(path, |(at, _)| &path[at + 2..]).to_owned()
    };
    name.split_inclusive(ends_path).map(trim).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_least_telling_parts_go_first() {
        let method = "app::net::Pool<std::vector<int, std::allocator<int> > >::take(int, bool)";
        for (name, width, short) in [
            (method, 80, method),
            (method, 70, "app::net::Pool<std::vector<int, std::allocator<int> > >::take(…)"),
            (method, 40, "net::Pool<std::vector<…> >::take(…)"),
            (method, 25, "net::Pool<…>::take(…)"),
            (method, 13, "Pool<…>::take"),
            ("<app::ring::Ring as core::ops::Drop>::drop", 22, "<Ring as Drop>::drop"),
            ("app::pool::spawn::{{closure}}", 20, "spawn::{{closure}}"),
            ("main.(*worker).observe", 21, "main.(*wor…r).observe"),
            ("計数器計数器", 7, "計…器"),
        ] {
            assert_eq!(shorten(name, width), short);
        }
    }

    #[test]
    fn a_type_keeps_the_name_of_its_library() {
        let name = "tokio::sync::mutex::Mutex<alloc::vec::Vec<app::jobs::Job>>";
        assert_eq!(shorten_type(name, 44), "tokio::…::Mutex<vec::Vec<jobs::Job>>");
        assert_eq!(shorten_type(name, 80), name);
    }

    proptest! {
        #[test]
        fn any_name_fits(name in "[a-c:<>(){} é計-]{0,60}", width in 0..40_usize) {
            prop_assert!(display_width(&shorten(&name, width)) <= width);
        }
    }
}
