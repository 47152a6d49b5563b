//! Finds the OpenCL device that is the same hardware as a device of any backend.

use std::sync::OnceLock;

use dashmap::DashMap;
use xpu_core::{Backend, BackendId, Device, Error, ErrorKind, Result, Uuid};

/// The OpenCL device or tile that is the same hardware as `device`. An OpenCL device is its own twin.
///
/// Devices are matched by UUID, and by their place among the tiles where a root and its tiles share one.
///
/// ```
/// let error = xpu_ocl::twin_of(&xpu_core::host::device()).unwrap_err();
/// assert!(error.to_string().contains("has no OpenCL twin"));
/// ```
///
/// # Errors
/// The device has no UUID, no OpenCL runtime has the device, or several devices match.
pub fn twin_of(device: &Device) -> Result<Device> {
    static MAP: OnceLock<UuidMap> = OnceLock::new();
    if device.backend() == BackendId::OPENCL {
        return Ok(device.clone());
    }
    let twin = MAP.get_or_init(|| UuidMap::new(crate::backend())).find(device);
    twin.map_err(|error| error.context(format_args!("{device} has no OpenCL twin")))
}

struct UuidMap {
    devices: DashMap<Uuid, Vec<Device>>,
    /// The first thing that kept a device out of the map.
    problem: Option<Error>,
}

impl UuidMap {
    fn new(backend: &Backend) -> Self {
        let mut map = Self { devices: DashMap::new(), problem: backend.status().err() };
        let mut pending = backend.devices().to_vec();
        while let Some(device) = pending.pop() {
            match device.sub_devices() {
                Ok(tiles) => pending.extend(tiles),
                Err(error) => _ = map.problem.get_or_insert(error),
            }
            if let Some(uuid) = device.info().uuid() {
                map.devices.entry(uuid).or_default().push(device);
            }
        }
        map
    }

    fn find(&self, device: &Device) -> Result<Device> {
        let uuid = device.info().uuid().ok_or_else(|| Error::new(ErrorKind::NotFound, "it reports no UUID"))?;
        let all = self.devices.get(&uuid).map(|devices| devices.clone()).unwrap_or_default();
        let needs_path = all.len() > 1 || device.parent().is_some_and(|parent| parent.info().uuid() == Some(uuid));
        let is_in_place = |other: &&Device| !device.id().is_partition() && tile_path(other) == tile_path(device);
        let matches: Vec<_> = all.iter().filter(|other| !needs_path || is_in_place(other)).collect();
        let message = match (matches.as_slice(), all.len()) {
            (&[twin], _) => return Ok(twin.clone()),
            (_, 0) => {
                let cause = self.problem.as_ref().map_or_else(String::new, |problem| format!(" ({problem})"));
                let advice = "install the device's OpenCL runtime (for an Intel GPU, intel-opencl-icd)";
                format!("no OpenCL device has UUID {uuid}{cause}; {advice}")
            }
            _ => format!("UUID {uuid} is ambiguous: the tile's path picks no single one of {all:?}"),
        };
        Err(Error::new(ErrorKind::NotFound, message))
    }
}

/// The way down from the card, also for a tile that its backend lists as a root.
fn tile_path(device: &Device) -> Vec<u32> {
    device.root().info().tile_index().into_iter().chain(device.id().tile_path().iter().copied()).collect()
}

#[cfg(test)]
mod tests {
    use xpu_core::{
        DeviceInfo, DeviceKind, MemoryRoute,
        backend::{DeviceImpl, DeviceInfoBuilder, EngineImpl},
    };

    use super::*;

    /// A device whose UUID repeats one byte.
    #[derive(Clone)]
    struct Fake {
        uuid: u8,
        tile_index: Option<u32>,
        tiles: Vec<u8>,
    }

    impl DeviceImpl for Fake {
        fn info(&self) -> DeviceInfo {
            let uuid = Some(Uuid::from_bytes([self.uuid; 16]));
            DeviceInfoBuilder::new("fake", DeviceKind::Gpu).uuid(uuid).tile_index(self.tile_index).build()
        }

        fn open(&self, _route: MemoryRoute) -> Result<Box<dyn EngineImpl>> {
            unreachable!("the map opens no device")
        }

        fn tiles(&self) -> Result<Vec<Box<dyn DeviceImpl>>> {
            Ok((0..).zip(&self.tiles).map(|(index, &uuid)| Box::new(tile(uuid, index)) as _).collect())
        }
    }

    fn card(uuid: u8, tiles: &[u8]) -> Fake {
        Fake { uuid, tile_index: None, tiles: tiles.to_vec() }
    }

    fn tile(uuid: u8, index: u32) -> Fake {
        Fake { tile_index: Some(index), ..card(uuid, &[]) }
    }

    /// For each of `others` and then its tiles: the end of the twin's selector, or the error.
    fn twins(opencl: &[Fake], others: &[Fake]) -> Vec<String> {
        let backend = |id, fakes: &[Fake]| Backend::new(id, fakes.iter().map(|fake| Ok(Box::new(fake.clone()) as _)));
        let (map, others) = (UuidMap::new(&backend(BackendId::OPENCL, opencl)), backend(BackendId::LEVEL_ZERO, others));
        let all = others.devices().iter().flat_map(|root| [vec![root.clone()], root.sub_devices().unwrap()].concat());
        let name = |twin: Device| twin.id().to_string().replace("opencl:gpu:", "");
        all.map(|device| map.find(&device).map_or_else(|error| error.to_string(), name)).collect()
    }

    #[test]
    fn uuids_match_whatever_the_order_or_hierarchy() {
        assert_eq!(
            twins(&[card(1, &[]), card(2, &[3, 4])], &[card(2, &[3, 4]), card(1, &[])]),
            ["1", "1.0", "1.1", "0"]
        );
        assert_eq!(twins(&[card(2, &[3, 4])], &[card(4, &[]), tile(3, 0)]), ["0.1", "0.0"]);
        assert_eq!(twins(&[card(3, &[]), card(4, &[])], &[tile(4, 1)]), ["1"]);
    }

    #[test]
    fn tiles_that_share_a_uuid_are_told_apart_by_their_path() {
        assert_eq!(twins(&[card(1, &[1, 1])], &[card(1, &[1, 1])]), ["0", "0.0", "0.1"]);
        assert_eq!(twins(&[card(1, &[1, 1])], &[tile(1, 1), tile(1, 0)]), ["0.1", "0.0"]);
    }

    #[test]
    fn a_tile_never_matches_its_whole_card() {
        assert!(twins(&[card(1, &[])], &[card(1, &[1])])[1].contains("ambiguous"));
    }

    #[test]
    fn a_missing_zero_or_ambiguous_uuid_never_matches() {
        assert!(twins(&[card(1, &[])], &[card(2, &[])])[0].contains("intel-opencl-icd"));
        assert!(twins(&[card(0, &[])], &[card(0, &[])])[0].contains("no UUID"));
        assert!(twins(&[card(1, &[]), card(1, &[])], &[card(1, &[])])[0].contains("ambiguous"));
    }
}
