//! Applies a primary's effects on a replica.

use arrayvec::ArrayVec;

use super::Keyspace;
use crate::store::{Effect, Effects, SlotRange};

impl Keyspace<'_> {
    /// Applies those effects that fall in this view. Their keys all lie in `slots`, and messages go with the first of those.
    pub fn replay(&mut self, effects: &[u8], slots: SlotRange) {
        let is_event = |effect| matches!(effect, Effect::Notify { .. });
        if !self.announced.is_empty() && !Effects(effects).any(is_event) {
            return self.replay_inferring(effects);
        }
        let mut effects = self.within_view(effects, slots);
        loop {
            let window: ArrayVec<_, { Keyspace::PREFETCH_WINDOW }> =
                effects.by_ref().take(Self::PREFETCH_WINDOW).collect();
            if window.len() > 1 {
                self.prefetch(window.iter().filter_map(Effect::target));
            }
            window.iter().for_each(|effect| self.apply(effect));
            self.space.stats.changes += window.iter().filter(|effect| !effect.is_message()).count() as u64;
            if !window.is_full() {
                return;
            }
        }
    }

    /// Like `replay`, for a piece of a snapshot, which is kept out of sight.
    pub fn stage(&mut self, effects: &[u8], slots: SlotRange) {
        let (thresholds, usage) = (self.thresholds(), self.usage());
        for effect in self.within_view(effects, slots) {
            let shard = match (effect, effect.target()) {
                (_, Some((_, key))) => self.shard_of(key),
                (Effect::Library { .. } | Effect::Holdings(_), _) => 0,
                _ => continue,
            };
            self.slice_mut(shard).incoming().apply(&effect, thresholds, usage);
        }
    }

    fn within_view<'e>(
        &self,
        effects: &'e [u8],
        slots: SlotRange,
    ) -> impl Iterator<Item = Effect<'e>> + use<'e> {
        let (placement, shards) = (self.placement, self.shards);
        let all_ours = self.is_whole || self.only.is_some() && placement.shards_of(slots) == shards;
        let has_first_slot = shards.contains(placement.first_shard_of(slots));
        Effects(effects).filter(move |effect| match effect.target() {
            _ if all_ours => true,
            Some((_, key)) => shards.contains(placement.shard_of(key)),
            None => has_first_slot || !effect.is_message(),
        })
    }
}
