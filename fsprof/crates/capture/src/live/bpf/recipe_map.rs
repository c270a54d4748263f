//! The map in which the timer's program finds its recipes.

use aya::maps::{HashMap, MapData, MapError};
use bytemuck::cast;
use fsprof_common::recipe::{Recipe, RecipeKey};

pub(crate) struct RecipeMap {
    map: HashMap<MapData, [u8; size_of::<RecipeKey>()], [u8; size_of::<Recipe>()]>,
    failures: u64,
}

impl RecipeMap {
    pub(crate) fn new(map: aya::maps::Map) -> Result<Self, MapError> {
        Ok(Self { map: map.try_into()?, failures: 0 })
    }

    pub(crate) fn install(&mut self, key: RecipeKey, recipe: &Recipe) {
        if let Err(error) = self.map.insert(cast::<_, [u8; _]>(key), cast::<_, [u8; _]>(*recipe), 0)
        {
            self.fail(key, error);
        }
    }

    pub(crate) fn withdraw(&mut self, key: RecipeKey) {
        match self.map.remove(&cast(key)) {
            Ok(()) => {}
            // The kernel has dropped it already, to make room.
            Err(MapError::SyscallError(call))
                if call.io_error.kind() == std::io::ErrorKind::NotFound => {}
            Err(error) => self.fail(key, error),
        }
    }

    /// How many changes the kernel has refused since the last call.
    pub(crate) fn new_failures(&mut self) -> u64 {
        std::mem::take(&mut self.failures)
    }

    fn fail(&mut self, key: RecipeKey, error: MapError) {
        self.failures += 1;
        log::debug!("cannot change the recipe for {key:x?}: {:#}", anyhow::Error::new(error));
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Result;
    use fsprof_tests::need;

    use super::*;
    use crate::live::bpf::tests::as_root;

    #[test]
    fn a_recipe_that_the_kernel_refuses_is_counted_once() -> Result<()> {
        need!(as_root());
        let mut recipes = RecipeMap { map: HashMap::create(2, 0)?, failures: 0 };
        let key = |ip| RecipeKey { pid: 1, generation: 1, ip };
        (0..5).for_each(|ip| recipes.install(key(ip), &Recipe::default()));
        assert_eq!([recipes.new_failures(), recipes.new_failures()], [3, 0]);
        (0..5).for_each(|ip| recipes.withdraw(key(ip)));
        recipes.install(key(4), &Recipe::default());
        assert_eq!(recipes.new_failures(), 0);
        Ok(())
    }
}
