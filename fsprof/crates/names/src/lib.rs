//! Gives a profile's code and data their names, from symbols and debug info.
//!
//! [`name`] takes a profile and the images of its modules, and fills in functions, source lines,
//! types and fields. It parses only the debug info that the profile needs.
//!
//! | Step | Modules | What it does |
//! |---|---|---|
//! | 1 | `type_source`, from `dwarf` or `btf` | Describes an image's types, variables and source lines. |
//! | 2 | `types`, `typed_image` | Loads those types, and finds the field at an offset in one. |
//! | 3 | `flow`, `pointee`, `module` | Works out what each memory operand of a function points into. |
//! | 4 | `locate` | Matches each access to a field: a global by its address, all else by its instruction. |
//! | 5 | `propagate` | Passes what one access has shown on to the others in the same object. |
//! | 6 | `expression` | Follows each contended access back along its stacks, to the user's variable. |

mod btf;
mod calls;
mod contended;
mod demangle;
mod dwarf;
mod expression;
mod flow;
mod locate;
mod module;
mod pointee;
mod propagate;
mod strided_offset;
#[cfg(test)]
mod tests;
mod type_source;
mod typed_image;
mod types;

use std::sync::Arc;

use fsprof_binary::image::Image;
use fsprof_profile::{
    Access, Address, DataName, Frame, Language, Library, Line, OperandName, Profile, Region, Site,
    Variable,
};
use rustc_hash::FxHashSet;

pub use self::contended::{name_contended, name_findings};
use self::demangle::demangle;
use self::locate::Locator;
use self::module::{ModuleNames, NamedOperand};
use self::types::field_match::FieldMatch;
use self::types::field_path::{PathStyle, path_text};
use self::types::layout::Layouts;
use self::types::object::Extent;

/// Names all that `profile` holds. `images[i]` belongs to `profile.modules[i]`.
/// What a language runtime has named keeps its names, and the rest of those lines gets none: the
/// runtime's own C types would mean nothing to its user.
pub fn name(profile: &mut Profile, images: &[Option<Arc<dyn Image>>]) {
    name_with(profile, &open(images));
}

fn open(images: &[Option<Arc<dyn Image>>]) -> Vec<Option<ModuleNames<'_>>> {
    images.iter().map(|image| image.as_deref().map(ModuleNames::new)).collect()
}

fn name_with(profile: &mut Profile, modules: &[Option<ModuleNames<'_>>]) {
    let is_named = |line: &Line| line.accesses.iter().any(|access| access.name.layout.is_some());
    let given: Vec<_> = (profile.lines.iter_mut())
        .map(|line| is_named(line).then(|| std::mem::take(&mut line.accesses)))
        .collect();
    name_from_images(profile, modules);
    for (line, accesses) in profile.lines.iter_mut().zip(given) {
        line.accesses.extend(accesses.into_iter().flatten());
    }
}

fn name_from_images(profile: &mut Profile, modules: &[Option<ModuleNames<'_>>]) {
    let operands = name_sites(profile, modules);
    let mut located = Locator { profile, modules, operands: &operands }.locate_all();
    propagate::share_types(profile, &mut located);

    let mut layouts = Layouts::after(std::mem::take(&mut profile.layouts));
    let accesses = profile.lines.iter_mut().flat_map(|line| &mut line.accesses);
    for (access, located) in accesses.zip(located.into_iter().flatten()) {
        access.name =
            located.field.map(|it| data_name(access, &it, &mut layouts)).unwrap_or_default();
        if let Some(global) = global(access, modules) {
            access.name.variable = Some(global);
        }
    }
    profile.layouts = layouts.into_list();
    add_go_modules(profile);
    name_callees(profile, modules);
    let expressions = expression::find(&Locator { profile, modules, operands: &operands });
    let contended = profile.lines.iter_mut().filter(|line| line.verdict.is_contended());
    let accesses = contended.flat_map(|line| &mut line.accesses);
    for (access, expression) in accesses.zip(expressions.into_iter().flatten()) {
        access.name.expression = expression;
    }
    forget_temporaries_of_runtimes(profile);
    let notes = notes(profile, modules);
    profile.notes.extend(notes);
}

/// An interpreter reaches its program's numbers through variables of its own, which do not name them.
fn forget_temporaries_of_runtimes(profile: &mut Profile) {
    let Profile { lines, sites, modules, layouts, .. } = profile;
    for access in lines.iter_mut().flat_map(|line| &mut line.accesses) {
        let module = sites[access.site].module.and_then(|it| modules.get(it));
        let is_runtimes = module.is_some_and(|it| it.runtime.is_some());
        let is_number = access.name.layout.is_some_and(|it| layouts[it].members.is_empty());
        if is_runtimes && is_number && !matches!(access.region, Region::Module { .. }) {
            access.name = DataName::default();
        }
    }
}

/// Gives the memory operands of each site.
fn name_sites(
    profile: &mut Profile,
    modules: &[Option<ModuleNames<'_>>],
) -> Vec<Vec<NamedOperand>> {
    // The last byte of a call is no instruction, and analysing its function takes time.
    let calls: FxHashSet<_> = profile
        .stacks
        .iter()
        .flatten()
        .map(|&it| &profile.sites[it])
        .map(|it| (it.module, it.address))
        .collect();
    let sites = &mut profile.sites;
    let mut operands: Vec<_> = sites.iter().map(|_| Vec::new()).collect();
    let module_of = |site: &Site| modules.get(site.module?)?.as_ref();
    let mut in_order: Vec<_> =
        sites.iter_mut().zip(&mut operands).filter(|it| !it.0.from_runtime).collect();
    in_order.sort_by_key(|(site, _)| (site.module, site.address));
    // Frames come first: they open the units that define most of the globals and types.
    for (site, _) in &mut in_order {
        site.frames = module_of(site).map(|it| it.frames(site.address.0)).unwrap_or_default();
    }
    for (site, operands) in in_order {
        let is_call = calls.contains(&(site.module, site.address));
        let Some(module) = module_of(site).filter(|_| !is_call) else { continue };
        site.instruction = module.instruction(site.address.0);
        *operands = module.operands(site.address.0).unwrap_or_default();
        site.operand = operands.iter().find_map(|it| operand_name(module, it));
    }
    operands
}

fn operand_name(module: &ModuleNames<'_>, used: &NamedOperand) -> Option<OperandName> {
    let matched = FieldMatch::best(
        module.typed.match_fields(&used.pointees, used.operand.size.max(1).into()),
    )?;
    Some(OperandName {
        type_name: matched.level.ty.name.clone(),
        offset: matched.first_offset(),
        field: path_text(&matched.paths, PathStyle::Folded),
    })
}

fn data_name(access: &Access, matched: &FieldMatch, layouts: &mut Layouts) -> DataName {
    let (ty, at) = (&matched.level.ty, matched.level.at);
    let type_offset = at.is_exact().then_some(at.offset.cast_unsigned());
    let variable =
        matched.variable.as_ref().filter(|(_, at)| at.is_exact()).and_then(|(it, at)| {
            Some(Variable {
                name: it.declared.name.clone()?,
                size: it.size,
                offset: at.offset.cast_unsigned(),
                storage: it.storage,
                written: it.written.clone(),
                declaration: it.declared.declaration.clone(),
                language: it.declared.language,
            })
        });
    DataName {
        index: matched.index.clone().filter(|_| variable.is_some()),
        variable,
        type_name: Some(ty.name.clone()),
        type_size: Some(ty.size),
        type_offset,
        first_offset: type_offset.is_none().then(|| matched.first_offset()),
        field: path_text(&matched.paths, PathStyle::Full),
        folded_field: path_text(&matched.paths, PathStyle::Folded),
        layout: Some(layouts.add(ty)),
        object: type_offset.map(|offset| Address(access.address.0.wrapping_sub(offset))),
        array: matched.array,
        ..DataName::default()
    }
}

/// A stripped library has no name for much of its code, but its caller knows what it called.
fn name_callees(profile: &mut Profile, modules: &[Option<ModuleNames<'_>>]) {
    let contended = profile.lines.iter().filter(|line| line.verdict.is_contended());
    let ways = contended.flat_map(|line| &line.accesses).flat_map(|it| profile.ways_to(it));
    let enters_nameless = |&[inner, call]: &[usize; 2]| {
        let (inner, outer) = (&profile.sites[inner], &profile.sites[call]);
        (inner.frames.is_empty() && inner.module != outer.module).then_some(call)
    };
    let calls: FxHashSet<_> =
        ways.filter_map(|(way, _)| way.array_windows().find_map(enters_nameless)).collect();
    for call in calls {
        let site = &mut profile.sites[call];
        let module = site.module.and_then(|module| modules.get(module)?.as_ref());
        site.callee = module.and_then(|module| module.imported_callee(site.address.0));
    }
}

/// Go gives a type no file, so it takes the module of the functions whose package it is in.
fn add_go_modules(profile: &mut Profile) {
    let frames = profile.sites.iter().flat_map(|site| &site.frames);
    let modules: FxHashSet<_> = frames.filter_map(Frame::library).collect();
    for layout in profile.layouts.iter_mut().filter(|it| it.language == Language::Go) {
        let has_it = |module: &&Library| {
            let rest =
                module.name.as_ref().and_then(|path| layout.name.strip_prefix(path.as_str()));
            rest.is_some_and(|rest| rest.starts_with(['.', '/']))
        };
        layout.library = layout.library.take().or_else(|| modules.iter().find(has_it).cloned());
    }
}

/// The symbol that the access lies in. Debug info has the better name: linkers add suffixes.
fn global(access: &Access, modules: &[Option<ModuleNames<'_>>]) -> Option<Variable> {
    let Region::Module { module, address: Address(address) } = access.region else { return None };
    let typed = &modules.get(module)?.as_ref()?.typed;
    let symbol = typed.image.symbol_at(address)?;
    let variable = typed.global_at(address).and_then(|(global, _)| match global.extent {
        Extent::Variable(variable, _) => Some(variable),
        _ => None,
    });
    let declared = variable.as_ref().map(|it| it.declared.clone());
    Some(Variable {
        name: declared
            .as_ref()
            .and_then(|it| it.name.clone())
            .unwrap_or_else(|| demangle(&symbol.name)),
        size: symbol.addresses.end - symbol.addresses.start,
        offset: address - symbol.addresses.start,
        language: declared.as_ref().map(|it| it.language).unwrap_or_default(),
        declaration: declared.and_then(|it| it.declaration),
        written: variable.and_then(|it| it.written.clone()),
        ..Variable::default()
    })
}

/// Missing debug info is worth a note where it leaves a contended line without a name, or any
/// line if none is contended.
fn notes(profile: &Profile, modules: &[Option<ModuleNames<'_>>]) -> Vec<String> {
    let any_contended = profile.lines.iter().any(|line| line.verdict.is_contended());
    let lines = profile.lines.iter().filter(|line| line.verdict.is_contended() == any_contended);
    let mut wanting = vec![false; modules.len()];
    for access in lines.flat_map(|line| &line.accesses).filter(|it| it.name.type_name.is_none()) {
        let code = [Some(access.site), access.caller].map(|site| profile.sites.get(site?)?.module);
        let culprits = match access.region {
            Region::Module { module, .. } => [Some(module), None],
            _ => code,
        };
        for module in culprits.into_iter().flatten().filter(|&module| module < modules.len()) {
            wanting[module] = true;
        }
    }
    let explain = |(index, (module, wanting)): (usize, (&Option<ModuleNames<'_>>, bool))| {
        let is_runtime = profile.modules.get(index).is_some_and(|it| it.runtime.is_some());
        let module = module.as_ref().filter(|_| !is_runtime)?;
        let unreadable = module
            .typed
            .image
            .why_unreadable()
            .filter(|_| has_much_unexplained_time(profile, index));
        // The vdso is the kernel's to build, and touches little but its caller's arguments.
        let has_cure = module.typed.image.path() != "[vdso]";
        let missing = module.typed.image.dwarf().err().filter(|_| wanting && has_cure);
        Some(
            missing
                .into_iter()
                .chain(unreadable)
                .map(str::to_owned)
                .chain(module.notes())
                .collect::<Vec<_>>(),
        )
    };
    modules.iter().zip(wanting).enumerate().filter_map(explain).flatten().collect()
}

/// Every program spends a little time in the kernel, whose code may be unreadable.
fn has_much_unexplained_time(profile: &Profile, module: usize) -> bool {
    const WORTH_A_NOTE: f64 = 0.05;
    let hot = profile.unexplained.iter().filter(|it| profile.sites[it.site].module == Some(module));
    fsprof_profile::number::ratio(hot.map(|it| it.weight).sum(), profile.totals.weight)
        >= WORTH_A_NOTE
}
