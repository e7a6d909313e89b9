//! The MIG layouts that the MIG manager falls back on when it cannot discover a GPU's own.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::release::Release;

// PCI device ids of the GPUs with 80 GB and with 40 GB, on which one profile name means different slices.
const LARGE: &str = "2330 2331 2322 20B2 20B5 20F3 20F5 2324";
const SMALL: &str = "20B0 20B1 20F1 20F6";
const ANY: &str = "";

/// Layouts that fill a GPU with one profile: how many fit, the profile with `#` for each size in GB, and on which devices.
const UNIFORM: &[(u8, &str, &[u16], &str)] = &[
    (7, "1g.#gb", &[5, 12, 18, 23, 34], ANY),
    (7, "1g.#gb", &[10], LARGE),
    (7, "1g.#gb", &[35], "31C2"),
    (4, "1g.#gb", &[6, 20, 24, 36, 45, 47, 67, 70], ANY),
    (4, "1g.#gb", &[10], SMALL),
    (4, "1g.#gb", &[35], "2335"),
    (4, "1g.#gb+gfx", &[24], ANY),
    (4, "1g.#gb-me", &[24], ANY),
    (3, "2g.#gb", &[10, 20, 24, 35, 36, 45, 47, 67, 70], ANY),
    (2, "2g.#gb", &[12, 48], ANY),
    (2, "2g.#gb+gfx", &[48], ANY),
    (2, "2g.#gb-me", &[48], ANY),
    (
        2,
        "3g.#gb",
        &[20, 40, 47, 48, 71, 72, 90, 93, 95, 135, 139],
        ANY,
    ),
    (1, "1g.#gb+me", &[5, 6, 10, 12, 18, 23, 24, 34, 35], ANY),
    (1, "1g.#gb+me.all", &[24], ANY),
    (1, "2g.#gb+me", &[12], ANY),
    (1, "2g.#gb+me.all", &[48], ANY),
    (
        1,
        "4g.#gb",
        &[20, 24, 40, 47, 48, 71, 72, 90, 93, 95, 96, 135, 139],
        ANY,
    ),
    (1, "4g.#gb+gfx", &[96], ANY),
    (
        1,
        "7g.#gb",
        &[40, 80, 94, 96, 141, 144, 180, 186, 189, 269, 278],
        ANY,
    ),
];

/// `all-balanced`: for each group of devices, the sizes of its two 1g slices, its 2g and any 3g.
const BALANCED: &[(&str, &[u16])] = &[
    (LARGE, &[10, 20, 40]),
    (SMALL, &[5, 10, 20]),
    ("2941", &[23, 47, 93]),
    ("2901", &[23, 45, 90]),
    ("2348", &[18, 36, 72]),
    ("2335 233B", &[18, 35, 71]),
    ("2321 233A", &[12, 24, 47]),
    ("2342 233D 20B6 2329", &[12, 24, 48]),
    ("3182", &[34, 67, 135]),
    ("31C2", &[35, 70, 139]),
    ("2BB5", &[24, 48]),
    ("20B7", &[6, 12]),
];

/// The manager's `config.yaml`. It is made once, since every plan needs it and it takes under 20 KB to keep.
pub fn config(release: Release) -> &'static str {
    static COMPLETE: LazyLock<String> = LazyLock::new(|| render(true));
    static FOR_OLDER_MANAGERS: LazyLock<String> = LazyLock::new(|| render(false));
    if release.knows_all_mig_profiles() {
        COMPLETE.as_str()
    } else {
        FOR_OLDER_MANAGERS.as_str()
    }
}

/// JSON is YAML.
fn render(with_all_profiles: bool) -> String {
    let mut layouts = BTreeMap::<String, Vec<Value>>::new();
    layouts.insert(
        "all-disabled".into(),
        vec![json!({"devices": "all", "mig-enabled": false})],
    );
    layouts.insert("all-enabled".into(), vec![entry(ANY, json!({}))]);
    let is_known = |pattern: &str| {
        with_all_profiles || !(pattern.ends_with("-me") || pattern.ends_with("+me.all"))
    };
    for (count, pattern, sizes, devices) in
        UNIFORM.iter().filter(|(_, pattern, ..)| is_known(pattern))
    {
        for profile in sizes
            .iter()
            .map(|size| pattern.replace('#', &size.to_string()))
        {
            layouts
                .entry(format!("all-{}", profile.replace('+', ".")))
                .or_default()
                .push(entry(devices, json!({profile: count})));
        }
    }
    for (devices, sizes) in BALANCED {
        let slices = sizes.iter().zip(1..).map(|(size, units)| {
            (
                format!("{units}g.{size}gb"),
                json!(if units == 1 { 2 } else { 1 }),
            )
        });
        layouts
            .entry("all-balanced".into())
            .or_default()
            .push(entry(devices, slices.collect()));
    }
    format!("{:#}\n", json!({"version": "v1", "mig-configs": layouts}))
}

fn entry(device_ids: &str, slices: Value) -> Value {
    let mut entry = json!({"devices": "all", "mig-enabled": true, "mig-devices": slices});
    if device_ids != ANY {
        entry["device-filter"] = device_ids
            .split(' ')
            .map(|id| format!("0x{id}10DE"))
            .collect();
    }
    entry
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layout_is_there_and_a_shared_name_tells_devices_apart() {
        let config: Value = serde_json::from_str(config(Release::NEWEST)).unwrap();
        let layouts = &config["mig-configs"];
        assert_eq!(layouts.as_object().unwrap().len(), 81);
        assert_eq!(
            layouts["all-1g.5gb.me"][0]["mig-devices"],
            json!({"1g.5gb+me": 1})
        );
        assert_eq!(
            layouts["all-1g.35gb"][1],
            json!({"devices": "all", "device-filter": ["0x233510DE"], "mig-enabled": true, "mig-devices": {"1g.35gb": 4}})
        );
        assert_eq!(
            layouts["all-balanced"][11]["mig-devices"],
            json!({"1g.6gb": 2, "2g.12gb": 1})
        );
    }
}
