//! The sub-groups that an engine's kernels for lanes have.
//!
//! Intel's have never run on a GPU. Kernels also take for granted that a sub-group is a run of neighbouring work-items, which OpenCL
//! does not promise. So each driver must first get known answers with them.

use std::sync::OnceLock;

use xpu_core::{Buffer, Device, Engine, Extensions, MemoryKind, Result};

use crate::{Cells, Lanes, kernel, passes::Style, record::SubGroup};

const INTELS: SubGroup = SubGroup { width: 16, can_wait: false };

#[derive(Default)]
struct Chosen(OnceLock<Option<SubGroup>>);

/// Those that a device says it has, in this style.
pub(super) fn offered_by(device: &Device, style: Style) -> Option<SubGroup> {
    let (info, needed) = (device.info(), Extensions::INTEL_SUBGROUPS | Extensions::INTEL_REQUIRED_SUBGROUP_SIZE);
    match style {
        Style::SubGroups(width @ ..=32) => Some(SubGroup { width: width as u8, can_wait: width == 32 }),
        Style::Groups if info.sub_group_sizes().contains(&16) && info.extensions().contains(needed) => Some(INTELS),
        _ => None,
    }
}

pub(super) fn of(engine: &Engine) -> Option<SubGroup> {
    let style = Style::of(engine);
    let chosen = || offered_by(engine.device(), style).filter(|_| style != Style::Groups || passes_check(engine));
    *engine.attachment::<Chosen>().0.get_or_init(chosen)
}

fn passes_check(engine: &Engine) -> bool {
    let check = || gives_known_answers(engine.device());
    super::known_answers::are_given(engine, "kernels with sub-groups", "kernels use no sub-groups", check)
}

const LANES: u32 = 64;

/// Uses each exchange once.
///
/// # Safety
/// There is one item, and a cell for each of its lanes.
#[kernel]
unsafe fn exchange(lanes: &Lanes, #[index] _item: usize, found: &Cells<[u32; 4]>) {
    let (own, room) = (lanes.number(), lanes.shared::<u32>(LANES));
    room.set(own as usize, own);
    lanes.sub_group_barrier();
    let answers = [
        room.get(own as usize ^ 9),
        lanes.shuffle(own, own + 5),
        lanes.any(own == 20) as u32,
        lanes.alike(own % 4 == 1),
    ];
    found.set(own as usize, answers);
}

/// It runs on an engine of its own, and takes no memory from the pools.
fn gives_known_answers(device: &Device) -> Result<bool> {
    let (queue, mut found) = (device.open()?.create_queue()?, [[0u32; 4]; LANES as usize]);
    Style::Groups.force(queue.engine())?;
    queue.engine().attachment::<Chosen>().0.get_or_init(|| Some(INTELS));
    let mut cells = Buffer::new(&queue, MemoryKind::Device, size_of_val(&found))?;
    // SAFETY: there is one item, and a cell for each lane.
    unsafe { exchange::launch(&queue, LANES, 1, &mut cells) }?;
    queue.read(bytemuck::cast_slice_mut(&mut found), cells.span())?;
    let expected = |own: u32| {
        [own ^ 9, own / 16 * 16 + (own + 5) % 16, u32::from(own / 16 == 1), if own % 4 == 1 { 0x2222 } else { 0xdddd }]
    };
    Ok(found.into_iter().eq((0..LANES).map(expected)))
}
