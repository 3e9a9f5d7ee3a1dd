//! The memory that a plan divides.

use std::fs;
use std::path::Path;

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// A device's memory, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeviceMemory {
    /// All of it.
    pub total: u64,
    /// What may still be allocated.
    pub free: u64,
    /// Whether it is the host's memory, as on Apple's chips and integrated GPUs.
    pub shares_ram: bool,
}

/// A machine's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Machine {
    /// The bytes of RAM that can be had without swapping.
    pub ram_available: u64,
    /// The GPU that the model runs on, if any.
    pub device: Option<DeviceMemory>,
}

/// The bytes of RAM that this process could take now, within its container's limit. File cache counts as free.
pub fn available_ram() -> u64 {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    // 0 means that the system doesn't say.
    let free = Some(system.available_memory()).filter(|&bytes| bytes > 0).unwrap_or(u64::MAX);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_room(&groups, Path::new("/sys/fs/cgroup")).map_or(free, |room| room.min(free))
}

/// The least room under any limit of the control groups that `membership` lists, or of their ancestors.
fn cgroup_room(membership: &str, root: &Path) -> Option<u64> {
    let room = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, limits, usage, prefix) = match controllers {
            "" => (root.to_owned(), &["memory.max", "memory.high"][..], "memory.current", ""),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), &["memory.limit_in_bytes"][..], "memory.usage_in_bytes", "total_")
            }
            _ => return None,
        };
        let room_in = |group: &Path| {
            let read = |name: &str| fs::read_to_string(mount.join(group).join(name)).ok();
            let number = |name: &str| read(name)?.trim().parse::<u64>().ok();
            let limit = limits.iter().filter_map(|name| number(name)).min()?;
            let stat = read("memory.stat").unwrap_or_default();
            let entries = stat.lines().filter_map(|line| line.strip_prefix(prefix)?.split_once(' '));
            let files = entries.filter(|(name, _)| matches!(*name, "active_file" | "inactive_file"));
            let cache: u64 = files.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
            Some(limit.saturating_sub(number(usage).unwrap_or(0).saturating_sub(cache)))
        };
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(room_in).min()
    };
    membership.lines().filter_map(room).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_either_cgroup_version_counts_and_file_cache_is_free() {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("pod/app/memory.max", "max\n"),
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "700\n"),
            ("pod/memory.stat", "anon 200\nactive_file 400\ninactive_file 100\n"),
            ("memory/memory.limit_in_bytes", "5000\n"),
            ("memory/memory.usage_in_bytes", "3000\n"),
            ("memory/memory.stat", "active_file 1\ntotal_active_file 2000\n"),
        ] {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_room("0::/pod/app\n", root.path()), Some(800));
        // Inside a container, the group's own folder is mounted as the root.
        assert_eq!(cgroup_room("5:cpu:/\n4:memory:/docker/abc\n0::/\n", root.path()), Some(4000));
        assert_eq!(cgroup_room("0::/\n", root.path()), None);
    }
}
