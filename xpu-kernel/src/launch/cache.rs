//! The kernels that an engine has built.
//!
//! A program's own text bounds their number, unless they take formulas or constants. So only the most recently used of those are kept.

use std::{
    any::TypeId,
    collections::BTreeMap,
    sync::{
        Arc, PoisonError, RwLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use smallvec::SmallVec;
use xpu_core::Result;

use super::Built;
use crate::record::Variant;

const MAX_WITH_FORMULAS: usize = 1024;

/// The host form's type, the variant, and the codes of the formulas and the constants.
type Key = (TypeId, Variant, SmallVec<[usize; 4]>);

#[derive(Default)]
pub(super) struct Cache(RwLock<Kernels>);

#[derive(Default)]
struct Kernels {
    plain: BTreeMap<Key, Arc<Built>>,
    /// Each has the count of builds at its last use.
    with_formulas: BTreeMap<Key, (Arc<Built>, AtomicU64)>,
    builds: u64,
}

impl Kernels {
    #[inline]
    fn find(&self, key: &Key) -> Option<Arc<Built>> {
        if key.2.is_empty() {
            return self.plain.get(key).cloned();
        }
        let (built, last_use) = self.with_formulas.get(key)?;
        last_use.store(self.builds, Relaxed);
        Some(built.clone())
    }

    /// Gives the kernel that has made way for it.
    fn add(&mut self, key: Key, built: Arc<Built>) -> Option<Arc<Built>> {
        if key.2.is_empty() {
            return self.plain.insert(key, built);
        }
        self.builds += 1;
        self.with_formulas.insert(key, (built, self.builds.into()));
        let all = (self.with_formulas.len() > MAX_WITH_FORMULAS).then_some(&self.with_formulas)?;
        let oldest = all.iter().min_by_key(|(_, (_, last_use))| last_use.load(Relaxed))?.0.clone();
        self.with_formulas.remove(&oldest).map(|(built, _)| built)
    }
}

impl Cache {
    #[inline]
    pub(super) fn get(&self, key: Key, build: impl FnOnce() -> Result<Built>) -> Result<Arc<Built>> {
        if let Some(built) = self.0.read().unwrap_or_else(PoisonError::into_inner).find(&key) {
            return Ok(built);
        }
        // Two threads may both get here. The program cache makes them share one build.
        let built = Arc::new(build()?);
        let mut kernels = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(theirs) = kernels.find(&key) {
            return Ok(theirs);
        }
        // Dropping a kernel calls the driver, which the lock need not wait for.
        let _oldest = kernels.add(key, built.clone());
        drop(kernels);
        Ok(built)
    }
}

#[cfg(test)]
mod tests {
    use xpu_core::{Buffer, MemoryKind};

    use super::*;
    use crate::{Expr, Formula, kernel};

    #[kernel]
    fn apply(#[item] y: &mut u8, f: impl Fn(u8) -> u8) {
        *y = f(*y);
    }

    #[test]
    fn the_least_recently_used_formula_makes_way_and_is_built_again() -> Result<()> {
        let queue = xpu_core::host::device().open()?.create_queue()?;
        let (mut byte, x) = (Buffer::new(&queue, MemoryKind::Shared, 1)?, Expr::<u8>::input(0));
        // Each bit of the number chooses a step.
        let mut run = |number: usize| {
            let steps = (0..11).map(|bit| number >> bit & 1 == 1);
            let expression = steps.clone().fold(x.clone(), |y, adds| if adds { &y + &x } else { &y * &x });
            queue.fill(byte.span_mut(), &[3])?;
            apply::launch(&queue, &mut byte, Formula::new(&expression)?)?;
            let expected = steps.fold(3u8, |y, adds| if adds { y.wrapping_add(3) } else { y.wrapping_mul(3) });
            assert_eq!(byte.host_bytes()?, [expected]);
            let kernels = queue.engine().attachment::<Cache>().0.read().unwrap();
            Result::<_>::Ok([kernels.builds as usize, kernels.with_formulas.len()])
        };
        let most = MAX_WITH_FORMULAS;
        (0..most).chain([0]).try_for_each(|number| run(number).map(drop))?;
        assert_eq!([run(most)?, run(0)?, run(1)?], [[most + 1, most], [most + 1, most], [most + 2, most]]);
        Ok(())
    }
}
