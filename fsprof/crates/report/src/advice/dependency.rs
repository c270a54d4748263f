//! Advice for data that a dependency lays out, and that the user's code cannot move.

use std::path::Path;

use fsprof_profile::{Frame, Library, Profile};

use super::clash::ByteRangeUse;
use super::{Advice, AdviceContext, Remedy, prose};

/// `None` if the user's own code places any of the data that clashes.
pub(crate) fn advise(case: &AdviceContext, remedy: Remedy) -> Option<Advice> {
    let [low, high] = case.clash.each_ref().map(|spot| placed_by(case.profile, spot));
    let library = low.filter(|_| high.is_some())?;
    let [low, high] = case.clash.each_ref().map(prose::name);
    let summary = format!(
        "The fix lies in {library}, which must keep {low} and {high} in different cache lines. \
         See whether a newer version does, or report it there."
    );
    Some(Advice::new(remedy, summary))
}

/// The dependency that decides where the bytes lie, if the user's code does not.
pub(crate) fn placed_by(profile: &Profile, spot: &ByteRangeUse) -> Option<Library> {
    let (access, name) = (spot.access, &spot.access.name);
    let named = |library: &Library| library.name.is_some();
    if profile.managed_language(access).is_some() {
        return None;
    }
    if let Some(runtime) = profile.runtime(access) {
        // Its code also reaches the program's data, but knows no type or variable for that.
        return Some(runtime.clone()).filter(|_| name.variable.is_some() || name.field.is_some());
    }
    if let Some(variable) = &name.variable {
        return Library::of_file(&variable.declaration.as_ref()?.file).filter(named);
    }
    let layout = name.layout.map(|layout| &profile.layouts[layout]);
    // Only a library can make values of a type that is in no header, as `malloc`'s arenas are.
    let is_private = layout
        .and_then(|it| it.declaration.as_ref())
        .is_some_and(|it| Path::new(&it.file).extension().is_some_and(|it| it == "c"));
    let module = profile.sites[access.site].module.map(|it| profile.modules[it].path.as_str());
    if let Some(path) = module.filter(|it| is_private && Library::is_system_module(it))
        && name.expression.is_none()
    {
        return Some(Library { name: path.rsplit('/').next().map(Into::into), version: None });
    }
    if layout.is_some_and(|it| it.library.is_none() && !it.members.is_empty()) {
        return None;
    }
    if let Some(expression) = &name.expression {
        return expression.placed_by.clone();
    }
    // The user's variables do not lead to it, and no code of the user's is near.
    profile.user_frames([access.site]).is_empty().then_some(())?;
    let site = &profile.sites[access.site];
    let by_code = || site.frames.iter().filter_map(Frame::library).find(named);
    layout.and_then(|it| it.library.clone()).filter(named).or_else(by_code)
}
