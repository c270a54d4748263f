//! Names only what findings need.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use fsprof_binary::image::Image;
use fsprof_profile::{Line, Profile, Region};

use super::module::ModuleNames;

/// Lines this close to a contended one may hold the same object, and so help to name it.
const NEAR: u64 = 4096;
/// With less of the time unexplained, it is not worth opening more debug info again and again.
const MUCH_UNEXPLAINED: f64 = 0.05;

/// Like [`super::name`], but the other lines and their code keep only their addresses. Naming them
/// would open the debug info of nearly every library that was sampled.
pub fn name_contended(profile: &mut Profile, images: &[Option<Arc<dyn Image>>]) {
    name_near_findings(profile, &super::open(images), 0);
}

/// The same, with so many of the hottest unexplained sites. If that leaves the type of a contended
/// line in doubt, it names everything: a distant line can be of the same object.
pub fn name_findings(profile: &mut Profile, images: &[Option<Arc<dyn Image>>], unexplained: usize) {
    let (mut named, modules) = (profile.clone(), super::open(images));
    name_near_findings(&mut named, &modules, unexplained);
    let mut contended = named.lines.iter().filter(|line| line.verdict.is_contended()).peekable();
    if contended.peek().is_some() && contended.all(|line| is_settled(&named, line)) {
        *profile = named;
    } else {
        drop(named);
        super::name_with(profile, &modules);
    }
}

/// Whether it is of globals, or of one struct.
fn is_settled(profile: &Profile, line: &Line) -> bool {
    let layout = line.accesses.first().and_then(|access| access.name.layout);
    let is_struct = layout.is_some_and(|it| !profile.layouts[it].members.is_empty());
    line.accesses.iter().all(|access| {
        matches!(access.region, Region::Module { .. }) || is_struct && access.name.layout == layout
    })
}

fn name_near_findings(
    profile: &mut Profile,
    names: &[Option<ModuleNames<'_>>],
    unexplained: usize,
) {
    let contended = profile.lines.iter().filter(|line| line.verdict.is_contended());
    let contended: BTreeSet<_> = contended.map(|line| line.address.0).collect();
    let is_far = |&Line { address, .. }: &Line| {
        let around = address.0.saturating_sub(NEAR)..=address.0.saturating_add(NEAR);
        contended.range(around).next().is_none()
    };
    let accesses: Vec<_> = (profile.lines.iter_mut())
        .map(|line| is_far(line).then(|| mem::take(&mut line.accesses)))
        .collect();

    let wanted = wanted_sites(profile, unexplained);
    let modules: Vec<_> = (profile.sites.iter_mut().enumerate())
        .map(|(index, site)| site.module.take_if(|_| !wanted.contains(&index)))
        .collect();

    super::name_with(profile, names);

    for (site, module) in profile.sites.iter_mut().zip(modules) {
        site.module = site.module.or(module);
    }
    for (line, accesses) in profile.lines.iter_mut().zip(accesses) {
        line.accesses.extend(accesses.into_iter().flatten());
    }
}

fn wanted_sites(profile: &Profile, unexplained: usize) -> BTreeSet<usize> {
    let accesses = profile.lines.iter().flat_map(|line| &line.accesses);
    let of_accesses = accesses.flat_map(|access| [Some(access.site), access.caller]).flatten();
    let is_much = profile.share(profile.totals.unexplained_weight) >= MUCH_UNEXPLAINED;
    let most = if is_much { usize::MAX } else { unexplained };
    let unexplained = profile.unexplained.iter().take(most).map(|hot| hot.site);
    of_accesses.chain(unexplained).chain(profile.stacks.iter().flatten().copied()).collect()
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use fsprof_binary::image::ElfImage;
    use fsprof_profile::{Access, Address, Site, Thread, Verdict};
    use fsprof_tests::{Result, Workload, need};
    use object::{Object, ObjectSymbol};

    use super::*;

    #[test]
    fn only_contended_lines_and_their_neighbours_are_named() -> Result<()> {
        let path = need!(Workload::new("connection.c").flags(["-O2"]).build());
        let bytes = std::fs::read(&path)?;
        let file = object::File::parse(&*bytes)?;
        let address_of = |name| Address(file.symbol_by_name(name).unwrap().address());
        let line = |site, address, verdict| {
            let region = Region::Module { module: 0, address: address_of("conn") };
            let access = Access { site, region, size: Some(1), ..Access::default() };
            Line { address: Address(address), verdict, accesses: vec![access], ..Line::default() }
        };
        let site = Site { module: Some(0), address: address_of("main"), ..Site::default() };
        let unnamed = Profile {
            threads: vec![Thread::default()],
            sites: vec![site; 3],
            lines: vec![
                line(0, 0x10000, Verdict::FalseSharing),
                line(1, 0x10040, Verdict::Private),
                line(2, 0x90000, Verdict::Private),
            ],
            ..Profile::default()
        };
        let images = [Some(Arc::new(ElfImage::open(File::open(&path)?, &path)?) as _)];
        let (mut all, mut some) = (unnamed.clone(), unnamed.clone());
        super::super::name(&mut all, &images);
        name_contended(&mut some, &images);

        assert!(all.lines[2] != unnamed.lines[2] && all.sites[2] != unnamed.sites[2]);
        assert_eq!((&some.lines[..2], &some.sites[..2]), (&all.lines[..2], &all.sites[..2]));
        assert_eq!((&some.lines[2], &some.sites[2]), (&unnamed.lines[2], &unnamed.sites[2]));

        // Memory of no known type could take one from any line.
        for (region, names_all) in
            [(unnamed.lines[0].accesses[0].region.clone(), false), (Region::default(), true)]
        {
            let mut profile = unnamed.clone();
            profile.lines[0].accesses[0].region = region;
            name_findings(&mut profile, &images, 0);
            assert_eq!(profile.sites[2] == all.sites[2], names_all);
        }
        Ok(())
    }
}
