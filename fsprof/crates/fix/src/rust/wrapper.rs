//! The type that gives a value cache lines of its own: crossbeam's if the crate has that already,
//! and else one that the patch declares.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, bail};
use tree_sitter::Node;

use super::attribute_nodes;
use crate::Patcher;
use crate::source::{Source, ancestors};

/// What deriving on the wrapper does just as the value itself would.
const DERIVABLE: [&str; 8] =
    ["Clone", "Copy", "Default", "PartialEq", "Eq", "PartialOrd", "Ord", "Hash"];
const OWN: &str = "CacheAligned";

#[derive(Clone, Copy)]
pub(super) struct Wrapper {
    name: &'static str,
    constructor: &'static str,
}

/// What a wrapper must be able to do.
#[derive(Default)]
pub(super) struct Needs<'a> {
    pub(super) derives: Vec<&'a str>,
    /// Whether some use reaches the value as `.0`.
    pub(super) has_field: bool,
    /// Whether other modules see it.
    pub(super) is_visible: bool,
}

impl Wrapper {
    /// Makes one known where `user` stands.
    pub(super) fn provide(
        patcher: &mut Patcher,
        source: &Rc<Source>,
        user: Node<'_>,
        needs: &Needs,
    ) -> Result<Self> {
        if let Some(other) =
            needs.derives.iter().find(|it| !DERIVABLE.contains(it) && **it != "Debug")
        {
            bail!("a wrapped field would change what {other} derives");
        }
        let is_imported = source.nodes(&["use_declaration"]).any(|it| {
            source.text(it).contains("CachePadded") && attribute_nodes(it).next().is_none()
        });
        let manifests = patcher.checkout.build_files(source);
        let dependencies = manifests
            .first()
            .and_then(|it| it.1.split("[dependencies]").nth(1)?.split("\n[").next());
        let has_crossbeam = is_imported
            || dependencies.is_some_and(|it| {
                it.lines().any(|it| it.starts_with("crossbeam-utils") && !it.contains("optional"))
            });
        // Its own `Debug` prints the wrapper too.
        let is_enough = !needs.has_field
            && needs.derives.iter().all(|it| ["Clone", "Copy", "Default"].contains(it));
        if has_crossbeam && is_enough {
            let [name, constructor] = if is_imported {
                ["CachePadded", "CachePadded::new"]
            } else {
                ["crossbeam_utils::CachePadded", "crossbeam_utils::CachePadded::new"]
            };
            return Ok(Self { name, constructor });
        }
        let is_in_module = |it: &Node| {
            it.parent().is_some_and(|it| {
                it.kind() == "source_file" || it.parent().is_some_and(|it| it.kind() == "mod_item")
            })
        };
        let item = ancestors(user).find(is_in_module).unwrap_or(user);
        let module = item.parent().map_or(0, |it| it.start_byte());
        // A second user gets the same one, which must then do all that either needs.
        let abilities = format!("{OWN} in {module} for {:?} {}", needs.derives, needs.is_visible);
        if patcher.edits.is_first(source, &abilities) {
            if !patcher.edits.is_first(source, &format!("{OWN} in {module}"))
                || source.occurrences(OWN).next().is_some()
            {
                bail!("{} has another wrapper called {OWN}", source.path.display());
            }
            let start = attribute_nodes(item).last().unwrap_or(item).start_byte();
            let (indent, newline) = (source.indent(start), source.newline(start));
            let lines = definition(patcher.line_size, needs);
            let text = lines
                .lines()
                .chain([""])
                .flat_map(|line| [if line.is_empty() { "" } else { indent }, line, newline]);
            patcher.edits.insert(source, source.above_comments(start), text.collect::<String>());
        }
        Ok(Self { name: OWN, constructor: OWN })
    }

    pub(super) fn wrap_type(
        self,
        patcher: &mut Patcher,
        source: &Rc<Source>,
        node: Node<'_>,
        why: &str,
    ) {
        if self.name != OWN {
            let statement = ancestors(node)
                .find(|it| it.kind().ends_with("_declaration") || it.kind().ends_with("_item"));
            patcher.edits.comment(source, statement.unwrap_or(node).start_byte(), why);
        }
        patcher.edits.wrap(source, node.byte_range(), &format!("{}<", self.name), ">");
    }

    pub(super) fn wrap_value(
        self,
        patcher: &mut Patcher,
        source: &Rc<Source>,
        bytes: Range<usize>,
    ) {
        patcher.edits.wrap(source, bytes, &format!("{}(", self.constructor), ")");
    }
}

fn definition(line_size: u64, needs: &Needs) -> String {
    let visibility = if needs.is_visible { "pub(crate) " } else { "" };
    let derives: Vec<_> =
        needs.derives.iter().copied().filter(|it| DERIVABLE.contains(it)).collect();
    let derive = if derives.is_empty() {
        String::new()
    } else {
        format!("#[derive({})]\n", derives.join(", "))
    };
    let debug = format!(
        "
impl<T: core::fmt::Debug> core::fmt::Debug for {OWN}<T> {{
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {{
        self.0.fmt(formatter)
    }}
}}
"
    );
    format!(
        "/// Gives a value cache lines of its own, to avoid false sharing.
{derive}#[repr(align({line_size}))]
{visibility}struct {OWN}<T>({visibility}T);

impl<T> core::ops::Deref for {OWN}<T> {{
    type Target = T;

    fn deref(&self) -> &T {{
        &self.0
    }}
}}

impl<T> core::ops::DerefMut for {OWN}<T> {{
    fn deref_mut(&mut self) -> &mut T {{
        &mut self.0
    }}
}}
{}",
        if needs.derives.contains(&"Debug") { &debug } else { "" }
    )
}
