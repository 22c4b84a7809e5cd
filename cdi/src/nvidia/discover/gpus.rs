//! Joins the kernel's cards to `nvidia-smi`'s list, and tells the usable GPUs from the others.

use serde::{Deserialize, Serialize};

use super::kernel::{Capability, Card, Kernel};
use super::smi::{Listed, Listing};

/// A whole GPU or a MIG slice.
#[derive(Debug)]
pub(super) struct Gpu {
    /// Such as `0` or `0:1`. It is never guessed.
    pub index: Option<String>,
    pub uuid: Option<String>,
    pub minor: u32,
    /// The card whose DRM nodes it gets, if any.
    pub drm_address: Option<String>,
    pub capabilities: Vec<Capability>,
}

/// Names that the spec lacks although the node has such a GPU, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Unusable {
    pub names: Vec<String>,
    pub cause: String,
    /// Whether something is amiss, as it is not where a GPU was sliced or left out on purpose.
    pub is_trouble: bool,
}

#[derive(Debug, Default)]
pub(super) struct Inventory {
    /// One without a name is part of `all` only.
    pub gpus: Vec<Gpu>,
    pub unusable: Vec<Unusable>,
}

pub(super) fn card_of<'a>(listed: &Listed, kernel: &'a Kernel) -> Option<&'a Card> {
    let at_address = |card: &&Card| Some(&card.address) == listed.address.as_ref();
    (kernel.card_with_uuid(&listed.uuid)).or_else(|| kernel.cards.iter().find(at_address))
}

impl Gpu {
    pub fn names(&self) -> Vec<String> {
        self.index.iter().chain(&self.uuid).cloned().collect()
    }

    fn unnamed(minor: u32, capabilities: &[Capability]) -> Self {
        Self {
            index: None,
            uuid: None,
            minor,
            drm_address: None,
            capabilities: capabilities.into(),
        }
    }
}

impl Inventory {
    pub fn of(kernel: &Kernel, listing: &Listing) -> Self {
        let mut inventory = Self::default();
        // That card drives the screen of a DGX Station. It has an index, but is no GPU to compute on.
        let computes = |gpu: &&Listed| !gpu.model.ends_with("DGX Display");
        for listed in listing.gpus.iter().filter(computes) {
            inventory.add_listed(listed, kernel, listing);
        }
        let mut position = 0;
        for card in &kernel.cards {
            let is_card = |listed: &Listed| card_of(listed, kernel) == Some(card);
            if card.excluded {
                let cause = "the driver excludes it (see NVreg_ExcludedGpus)";
                inventory.refuse_card(card, card.uuid.clone(), cause);
                continue;
            }
            if !listing.gpus.iter().any(is_card) {
                // Indexes follow the PCI order. That is good enough to explain an error.
                let is_free = listing.gpus.iter().all(|it| it.index != position);
                let index = is_free.then(|| position.to_string());
                inventory.add_unlisted(card, index, kernel, listing);
            }
            position += 1;
        }
        inventory
    }

    fn add_listed(&mut self, listed: &Listed, kernel: &Kernel, listing: &Listing) {
        let card = card_of(listed, kernel);
        let names = [listed.index.to_string(), listed.uuid.clone()];
        let gap = listing.failure.as_deref();
        let gap = gap.unwrap_or("the driver and nvidia-smi disagree");
        let Some(minor) = card.and_then(|it| it.minor).or(listed.minor) else {
            return self.refuse(names, format!("its device number is unknown: {gap}"));
        };
        let address = card.map(|it| &it.address).or(listed.address.as_ref());
        let live = Vec::from_iter(kernel.slices.iter().filter(|it| it.gpu_minor == minor));
        if !listed.mig_mode && live.is_empty() {
            let [index, uuid] = names.map(Some);
            return self.gpus.push(Gpu {
                index,
                uuid,
                drm_address: address.cloned(),
                ..Gpu::unnamed(minor, &[])
            });
        }
        match live.is_empty() {
            true => self.refuse(
                names,
                "it is in MIG mode: it has no slices yet; create them, or turn MIG off".into(),
            ),
            false => self.leave_out(names, "it is in MIG mode; ask for one of its slices"),
        }
        // Whoever makes the slices needs the GPU's own node.
        self.gpus.push(Gpu::unnamed(minor, &[]));
        for slice in &listed.slices {
            let index = format!("{}:{}", listed.index, slice.index);
            match live.iter().find(|it| Some(it.ids) == slice.ids) {
                Some(instance) => self.gpus.push(Gpu {
                    index: Some(index),
                    uuid: slice.uuid.clone(),
                    drm_address: address.filter(|_| slice.has_graphics).cloned(),
                    ..Gpu::unnamed(minor, &instance.capabilities)
                }),
                None => self.refuse(
                    slice.uuid.clone().into_iter().chain([index]),
                    format!("its MIG instance is unknown: {gap}"),
                ),
            }
        }
    }

    fn add_unlisted(
        &mut self,
        card: &Card,
        index: Option<String>,
        kernel: &Kernel,
        listing: &Listing,
    ) {
        let names_card = |line: &&String| line.to_ascii_lowercase().contains(&card.address);
        let remark = listing.remarks.iter().find(names_card);
        let (None, Some(failure), Some(minor)) = (remark, &listing.failure, card.minor) else {
            let cause = remark.or(listing.failure.as_ref());
            let cause = cause.map_or("nvidia-smi does not list it", String::as_str);
            return self.refuse_card(card, index.into_iter().chain(card.uuid.clone()), cause);
        };
        // Nothing speaks against this card, so it keeps the name that the kernel vouches for.
        let live = kernel.slices.iter().filter(|it| it.gpu_minor == minor);
        let slices = Vec::from_iter(live.map(|it| Gpu::unnamed(minor, &it.capabilities)));
        let mut unknown = Vec::from_iter(index);
        if slices.is_empty() {
            self.gpus.push(Gpu {
                uuid: card.uuid.clone(),
                drm_address: Some(card.address.clone()),
                ..Gpu::unnamed(minor, &[])
            });
        } else {
            self.gpus.extend(slices);
            unknown.extend(card.uuid.clone());
        }
        self.refuse_card(
            card,
            unknown,
            &format!("not all of its names are known: {failure}"),
        );
    }

    fn refuse_card(&mut self, card: &Card, names: impl IntoIterator<Item = String>, cause: &str) {
        self.refuse(names, format!("at PCI address {}, {cause}", card.address));
    }

    pub fn refuse(&mut self, names: impl IntoIterator<Item = String>, cause: String) {
        let names = names.into_iter().collect();
        self.unusable.push(Unusable {
            names,
            cause,
            is_trouble: true,
        });
    }

    pub fn leave_out(&mut self, names: impl IntoIterator<Item = String>, cause: &str) {
        self.unusable.push(Unusable {
            names: names.into_iter().collect(),
            cause: cause.into(),
            is_trouble: false,
        });
    }
}

impl std::fmt::Display for Unusable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.names.first() {
            Some(name) => write!(formatter, "GPU {name} is not offered: {}", self.cause),
            None => write!(formatter, "a GPU is not offered: {}", self.cause),
        }
    }
}
