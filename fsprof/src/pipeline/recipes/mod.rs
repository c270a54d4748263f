//! Keeps the kernel supplied with recipes, and takes them back when their code goes.

mod far_entries;
mod reading;
mod replaced_code;
mod side_entries;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use fsprof_analysis::address_space::{AddressSpaces, Area, MappedCode};
use fsprof_binary::image::Code;
use fsprof_binary::instructions::function::DecodedFunction;
use fsprof_binary::instructions::recipe;
use fsprof_binary::instructions::recipe::{Probe, SampleContext};
use fsprof_capture::live::bpf::Bpf;
use fsprof_common::is_kernel;
use fsprof_common::recipe::{Fingerprint, Recipe, RecipeKey};
use fsprof_common::settings::ProcessGeneration;
use fsprof_common::sighting::{Entry, Role, Task};
use fsprof_common::snapshot::Snapshot;
use rustc_hash::FxHashMap;

use self::far_entries::FarEntries;
use self::reading::{WINDOW, compile_from_memory, context, decode_around, fingerprint};
use self::replaced_code::{Installed, ReplacedCode};
use super::late_memory;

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
    /// By pid and address.
    installed: BTreeMap<(u32, u64), Installed>,
    replaced_code: ReplacedCode,
    /// The generation of each process whose recipes have had a probe.
    probed: FxHashMap<u32, u32>,
    /// Those of code that is in no file, by pid and address.
    generated: FxHashMap<(u32, u64, Option<Probe>), Box<Recipe>>,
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
        let Task { pid, generation, .. } = snapshot.task;
        if spaces.code(pid, snapshot.ip()).is_none() {
            return Recipe::without_address(Role::NoCode);
        }
        // Those from before its runtime was ready lack the probe.
        if let Some(probe) = probe
            && self.probed.insert(pid, generation) != Some(generation)
        {
            bpf.describe_heap(ProcessGeneration { pid, generation }, probe.heap);
            self.take_back(pid, &(0..u64::MAX), Some(bpf));
        }
        let recipe = self.for_sample(snapshot, probe, spaces);
        let recipe = recipe.unwrap_or_else(|| Recipe::without_address(Role::NoCode));
        self.install(snapshot, &recipe, bpf);
        recipe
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
        from_file.or_else(|| self.for_timer_in_memory(area, sample, probe))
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

    pub(crate) fn withdraw(&mut self, pid: u32, addresses: Range<u64>, bpf: Option<&mut Bpf>) {
        self.take_back(pid, &addresses, bpf);
    }

    /// The same for code that has made way for something else, which has run for a while by now.
    pub(crate) fn vacate(&mut self, pid: u32, addresses: Range<u64>, bpf: Option<&mut Bpf>) {
        let recipes = self.take_back(pid, &addresses, bpf);
        self.replaced_code.vacate(pid, addresses, recipes, fsprof_capture::perf::now_ns());
    }

    /// Whether the kernel may have made `entry` with a recipe for the code that was there before.
    pub(crate) fn may_have_misled(&mut self, entry: &Entry, spaces: &AddressSpaces) -> bool {
        let sources: Vec<_> = self.replaced_code.possible_sources(entry).cloned().collect();
        sources.iter().any(|(ip, old)| {
            let code = spaces.code(entry.sighting.task.pid, *ip);
            let right = code.and_then(|code| self.for_timer_in_file(code, *ip, None));
            right.is_none_or(|right| old.passes_for(&right))
        })
    }

    /// All that was sampled before this time has been counted.
    pub(crate) fn forget_before(&mut self, time_ns: u64) {
        self.replaced_code.forget_before(time_ns);
    }

    /// Lets go of all that was kept for processes and modules that have gone.
    pub(crate) fn prune(&mut self, spaces: &AddressSpaces, bpf: Option<&mut Bpf>) {
        if let Some(bpf) = bpf {
            let orphans = self.installed.extract_if(.., |&(pid, _), _| !spaces.knows(pid));
            for ((pid, ip), Installed { generation, .. }) in orphans {
                bpf.withdraw(RecipeKey { pid, generation, ip });
            }
        }
        self.generated.retain(|&(pid, ..), _| spaces.knows(pid));
        let modules = spaces.module_serials();
        self.probed.retain(|&pid, _| spaces.knows(pid));
        self.compiled.retain(|(module, ..), _| modules.contains(module));
        self.functions.retain(|(module, _), _| modules.contains(module));
        self.cached_instructions = self.functions.values().map(|it| it.instructions.len()).sum();
    }

    fn take_back(
        &mut self,
        pid: u32,
        addresses: &Range<u64>,
        bpf: Option<&mut Bpf>,
    ) -> Vec<(u64, Installed)> {
        let Some(bpf) = bpf else { return Vec::new() };
        let range = (pid, addresses.start)..(pid, addresses.end.max(addresses.start));
        let mut taken = Vec::new();
        for ((pid, ip), recipe) in self.installed.extract_if(range, |_, _| true) {
            bpf.withdraw(RecipeKey { pid, generation: recipe.generation, ip });
            taken.push((ip, recipe));
        }
        taken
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
        probe: Option<&Probe>,
    ) -> Option<Recipe> {
        let place = (sample.task.pid, sample.ip(), probe.cloned());
        let is_current = |Fingerprint { code, distance, .. }| {
            let (mut now, start) = ([0_u64; 2], sample.ip().wrapping_add_signed(distance.into()));
            late_memory::fill(sample.task.tid, start, bytemuck::bytes_of_mut(&mut now));
            now == code
        };
        if let Some(recipe) = self.generated.get(&place).filter(|it| is_current(it.fingerprint)) {
            return Some(**recipe);
        }
        let recipe = compile_from_memory(area, sample, &timer_compiler(probe))?;
        keep(&mut self.generated, place, &recipe);
        Some(recipe)
    }

    fn install(&mut self, snapshot: &Snapshot, recipe: &Recipe, bpf: &mut Bpf) {
        let key = RecipeKey::new(snapshot.task, snapshot.ip());
        let is_newer =
            |it: &Installed| it.generation == key.generation && it.since_ns > snapshot.time_ns;
        if self.installed.get(&(key.pid, key.ip)).is_some_and(is_newer)
            || self.replaced_code.is_recent_at(key.pid, key.ip)
        {
            return;
        }
        // The kernel does not say which it has dropped, so start over before this list outgrows it.
        if self.installed.len() >= 4 * bpf.sizes.recipes as usize {
            for ((pid, ip), Installed { generation, .. }) in std::mem::take(&mut self.installed) {
                bpf.withdraw(RecipeKey { pid, generation, ip });
            }
        }
        bpf.install(key, recipe);
        self.installed.insert(
            (key.pid, key.ip),
            Installed::new(recipe, key.generation, fsprof_capture::perf::now_ns()),
        );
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
        let read = |address, length| image.bytes_at(address, length);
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
        let mut recipe = compile(&context);
        // The kernel patches its own code. Where a module is loaded, recipes are withdrawn.
        if !is_kernel(ip) {
            recipe.fingerprint = fingerprint(address, read).unwrap_or_default();
        }
        Some(recipe)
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

fn timer_compiler(probe: Option<&Probe>) -> impl Fn(&SampleContext<'_>) -> Recipe {
    move |context| recipe::for_timer(&SampleContext { probe, ..*context })
}

/// 32-bit code, decoded as 64-bit code, would give addresses that were never used.
fn decodable_area<'a>(sample: &Snapshot, spaces: &'a AddressSpaces) -> Option<&'a Area> {
    let is_32_bit = !is_kernel(sample.ip()) && spaces.is_32_bit(sample.task.pid);
    spaces.area(sample.task.pid, sample.ip()).filter(|_| !is_32_bit).map(Arc::as_ref)
}
