//! Keeps the kernel supplied with recipes, and checks what it counts with them.

mod far_entries;
mod reading;
mod side_entries;

use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::sync::Arc;

use fsprof_analysis::address_space::{AddressSpaces, Area, MappedCode};
use fsprof_binary::image::Code;
use fsprof_binary::instructions::function::DecodedFunction;
use fsprof_binary::instructions::recipe;
use fsprof_binary::instructions::recipe::{Probe, SampleContext};
use fsprof_capture::live::bpf::{Bpf, Origin, RecipeTable};
use fsprof_common::is_kernel;
use fsprof_common::recipe::Recipe;
use fsprof_common::recipe_table::{Fingerprint, RecipeKey};
use fsprof_common::settings::{OwnFamily, ProcessGeneration};
use fsprof_common::sighting::{Role, Task};
use fsprof_common::snapshot::Snapshot;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use self::far_entries::FarEntries;
use self::reading::{WINDOW, compile_from_memory, context, decode_around, fingerprint};

const MOST_CACHED_RECIPES: usize = 3500;
const MOST_CACHED_INSTRUCTIONS: usize = 40_000;
const LONGEST_FUNCTION: u64 = 1 << 20;

type Compiler<'a> = &'a dyn Fn(&SampleContext<'_>) -> Recipe;

#[derive(Default)]
pub(crate) struct Recipes {
    /// By module and address in it, so that forked workers cost no second decoding.
    compiled: FxHashMap<(u64, u64, Option<Probe>), Box<Recipe>>,
    functions: FxHashMap<(u64, u64), Arc<DecodedFunction>>,
    cached_instructions: usize,
    far_entries: FarEntries,
    /// Keys that two different pieces of code have, or whose recipes the table cannot take. Their
    /// samples go on coming as snapshots.
    left_out: FxHashSet<RecipeKey>,
    /// The processes that have recipes of their own, and whether those have a probe.
    apart: FxHashMap<ProcessGeneration, bool>,
    /// Those of code that is in no file, by pid and address.
    generated: FxHashMap<(u32, u64, Fingerprint, Option<Probe>), Box<Recipe>>,
}

impl Recipes {
    /// The recipe for a timer sample. The kernel gets it too, for the next such sample.
    pub(crate) fn for_timer(
        &mut self,
        snapshot: &Snapshot,
        probe: Option<&Probe>,
        spaces: &AddressSpaces,
        bpf: &mut Bpf,
    ) -> Recipe {
        let (ip, unknown) = (snapshot.ip(), Recipe::without_address(Role::NoCode));
        let Some(code) = spaces.code(snapshot.task.pid, ip) else { return unknown };
        let area = decodable_area(snapshot, spaces);
        let mut recipe = area.and_then(|_| self.for_timer_in_file(code, ip, probe));
        let generated = area.filter(|_| recipe.is_none() && !is_kernel(ip));
        if let Some(area) = generated {
            // It may have been rewritten since the sample.
            if fingerprint(snapshot) != snapshot.code {
                return unknown;
            }
            recipe = self.for_timer_in_memory(area, snapshot, snapshot.code, probe);
        }
        let is_own = generated.is_some() || probe.is_some();
        let family =
            if is_own { self.own_family(snapshot.task, probe, bpf) } else { snapshot.family };
        let (key, recipe) = (RecipeKey::new(family, ip, snapshot.code), recipe.unwrap_or(unknown));
        if !bpf.recipes.has(key) && !self.left_out.contains(&key) {
            let origin = Origin { key, ip, code: identity(code), digest: digest(&recipe) };
            self.left_out.extend(bpf.recipes.install(origin, &recipe).is_none().then_some(key));
        }
        recipe
    }

    /// Forked processes can generate different code in one place, and a probe is for one heap. The
    /// family changes when a runtime is ready, since the recipes until then lack the probe.
    fn own_family(
        &mut self,
        Task { pid, generation, .. }: Task,
        probe: Option<&Probe>,
        bpf: &mut Bpf,
    ) -> u32 {
        let process = ProcessGeneration { pid, generation };
        let before = self.apart.get(&process).copied();
        let is_probed = probe.is_some() || before == Some(true);
        let family = generation.wrapping_add(u32::from(is_probed) << 31);
        if before != Some(is_probed) {
            let heap = probe.map(|probe| probe.heap).unwrap_or_default();
            bpf.set_apart(process, OwnFamily { heap, family, padding: 0 });
            self.apart.insert(process, is_probed);
        }
        family
    }

    /// The same recipe, for a sample whose like the kernel need not count.
    pub(crate) fn for_sample(
        &mut self,
        sample: &Snapshot,
        probe: Option<&Probe>,
        spaces: &AddressSpaces,
    ) -> Option<Recipe> {
        let area = decodable_area(sample, spaces)?;
        let from_file = self.for_timer_in_file(area.code.as_ref()?, sample.ip(), probe);
        from_file.or_else(|| self.for_timer_in_memory(area, sample, fingerprint(sample), probe))
    }

    pub(crate) fn for_trap(
        &mut self,
        snapshot: &Snapshot,
        spaces: &AddressSpaces,
    ) -> Option<Recipe> {
        let area = decodable_area(snapshot, spaces)?;
        let from_file =
            self.compile_from_file(area.code.as_ref()?, snapshot.ip(), &recipe::for_trap);
        from_file.or_else(|| compile_from_memory(area, snapshot, &recipe::for_trap))
    }

    /// Whether a recipe that the kernel has followed in a process was the right one for its code.
    pub(crate) fn confirm(
        &mut self,
        origin: &Origin,
        pid: u32,
        spaces: &AddressSpaces,
        table: &mut RecipeTable,
    ) -> bool {
        let Some(code) = spaces.code(pid, origin.ip) else { return false };
        let is_right = identity(code) == origin.code
            || self
                .for_timer_in_file(code, origin.ip, None)
                .is_some_and(|it| digest(&it) == origin.digest);
        if !is_right {
            table.withdraw(origin.key);
            self.left_out.insert(origin.key);
        }
        is_right
    }

    /// Lets go of all that was kept for processes and modules that have gone.
    pub(crate) fn prune(&mut self, spaces: &AddressSpaces) {
        self.left_out.clear();
        self.generated.retain(|&(pid, ..), _| spaces.knows(pid));
        let modules = spaces.module_serials();
        self.apart.retain(|process, _| spaces.knows(process.pid));
        self.compiled.retain(|(module, ..), _| modules.contains(module));
        self.functions.retain(|(module, _), _| modules.contains(module));
        self.cached_instructions = self.functions.values().map(|it| it.instructions.len()).sum();
    }

    fn for_timer_in_file(
        &mut self,
        code: &MappedCode,
        ip: u64,
        probe: Option<&Probe>,
    ) -> Option<Recipe> {
        let place = (code.module.serial, code.own_address(ip), probe.cloned());
        if let Some(recipe) = self.compiled.get(&place) {
            return Some(**recipe);
        }
        let recipe = self.compile_from_file(code, ip, &timer_compiler(probe))?;
        keep(&mut self.compiled, place, &recipe);
        Some(recipe)
    }

    fn for_timer_in_memory(
        &mut self,
        area: &Area,
        sample: &Snapshot,
        code: Fingerprint,
        probe: Option<&Probe>,
    ) -> Option<Recipe> {
        let place = (sample.task.pid, sample.ip(), code, probe.cloned());
        if let Some(recipe) = self.generated.get(&place) {
            return Some(**recipe);
        }
        let recipe = compile_from_memory(area, sample, &timer_compiler(probe))?;
        keep(&mut self.generated, place, &recipe);
        Some(recipe)
    }

    pub(super) fn compile_from_file(
        &mut self,
        code: &MappedCode,
        ip: u64,
        compile: Compiler<'_>,
    ) -> Option<Recipe> {
        let image =
            code.image().map(Arc::as_ref).filter(|image| image.why_unreadable().is_none())?;
        let address = code.own_address(ip);
        let function = self
            .function(code.module.serial, image, address)
            .filter(|it| it.position(address).is_some());
        let is_whole = function.is_some();
        let function = function.or_else(|| self.window(code.module.serial, image, address))?;
        let frame = image.frame_rule_at(address);
        let mut context = context(&function, address, frame)?;
        if is_whole && frame.is_none() {
            context.link = function.architecture.link(&function, context.position);
        }
        Some(compile(&context))
    }

    fn function(
        &mut self,
        module: u64,
        image: &dyn Code,
        address: u64,
    ) -> Option<Arc<DecodedFunction>> {
        let Range { start, end } =
            image.function_at(address).filter(|it| it.end - it.start <= LONGEST_FUNCTION)?;
        if let Some(function) = self.functions.get(&(module, start)) {
            return Some(function.clone());
        }
        let bytes = image.bytes_at(start, usize::try_from(end - start).ok()?)?;
        let read = |address, length| image.bytes_at(address, length);
        let mut function = DecodedFunction::decode(image.architecture()?, &bytes, start, read);
        side_entries::mark(&mut function, &(start..end), image);
        let function = Arc::new(function);
        self.cached_instructions += function.instructions.len();
        if self.cached_instructions > MOST_CACHED_INSTRUCTIONS {
            self.functions.clear();
            self.cached_instructions = function.instructions.len();
        }
        self.functions.insert((module, start), function.clone());
        Some(function)
    }

    /// Stands in for a function that is unknown.
    fn window(
        &mut self,
        module: u64,
        image: &dyn Code,
        address: u64,
    ) -> Option<Arc<DecodedFunction>> {
        let read = |address, length| image.bytes_at(address, length);
        let lowest = image.start_of_bytes_at(address)?;
        let mut window =
            decode_around(image.architecture()?, lowest, address, WINDOW, read, |_, _| None)?;
        self.far_entries.mark(&mut window, module, image, address);
        Some(Arc::new(window))
    }
}

/// A full cache drops a random quarter. Hot code is soon back, and most of it never goes.
fn keep<Key: Eq + Hash>(cache: &mut FxHashMap<Key, Box<Recipe>>, key: Key, recipe: &Recipe) {
    if cache.len() >= MOST_CACHED_RECIPES {
        cache.retain(|_, _| fastrand::u8(..4) != 0);
    }
    cache.insert(key, Box::new(*recipe));
}

fn identity(code: &MappedCode) -> [u64; 2] {
    [code.module.serial, code.bias]
}

fn digest(recipe: &Recipe) -> u64 {
    FxBuildHasher.hash_one(bytemuck::bytes_of(recipe))
}

fn timer_compiler(probe: Option<&Probe>) -> impl Fn(&SampleContext<'_>) -> Recipe {
    move |context| recipe::for_timer(&SampleContext { probe, ..*context })
}

/// 32-bit code, decoded as 64-bit code, would give addresses that were never used.
fn decodable_area<'a>(sample: &Snapshot, spaces: &'a AddressSpaces) -> Option<&'a Area> {
    let is_32_bit = !is_kernel(sample.ip()) && spaces.is_32_bit(sample.task.pid);
    spaces.area(sample.task.pid, sample.ip()).filter(|_| !is_32_bit).map(Arc::as_ref)
}
