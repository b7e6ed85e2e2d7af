use super::*;

/// In order.
type Model = Vec<(Vec<u8>, f64)>;

fn thresholds() -> Thresholds {
    Thresholds { zset_entries: 128, zset_value: 64, ..Thresholds::default() }
}

fn apply_to_model(model: &mut Model, edit: &ZsetEdit) -> bool {
    let mut take =
        |member: &[u8]| model.iter().position(|(known, _)| known == member).map(|at| model.remove(at).1);
    match *edit {
        ZsetEdit::Set { score, .. } if score.is_nan() => false,
        ZsetEdit::Set { member, score } => {
            let old = take(member);
            let at =
                model.partition_point(|(known, known_score)| (*known_score, &known[..]) < (score, member));
            model.insert(at, (member.to_vec(), score));
            old != Some(score)
        }
        ZsetEdit::Remove(member) => take(member).is_some(),
        ZsetEdit::RemoveRanks { start, end } => {
            let end = end.min(model.len());
            start < end && model.drain(start..end).count() > 0
        }
    }
}

fn assert_holds(zset: &Zset, model: &Model) {
    let expected = || model.iter().map(|(member, score)| (&member[..], *score));
    assert!(zset.iter().eq(expected()) && zset.iter().rev().eq(expected().rev()));
    for (rank, scored) in expected().enumerate() {
        assert_eq!((zset.score(scored.0), zset.at(rank)), (Some(scored.1), scored));
        assert_eq!(zset.partition_point(|other| precedes(other, scored)), rank);
    }
}

/// Returns the greatest depth that the tree reached.
fn follow_model(members: usize, rounds: usize) -> usize {
    let (mut zset, mut model, mut rng) = (Zset::default(), Model::new(), fastrand::Rng::with_seed(7));
    let (mut frozen, mut deepest) = ((Zset::default(), Model::new()), 0);
    for round in 0..rounds {
        let number = rng.usize(..members);
        let member = format!("{number:0width$}", width = number % 30).into_bytes();
        let is_growing = (round * 4 / rounds).is_multiple_of(2);
        let (start, count) = (rng.usize(..=model.len()) * rng.usize(..2), rng.usize(..10).pow(2));
        let odd_scores = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, rng.f64(), round as f64];
        let edit = match rng.u8(..40) {
            0 if !is_growing => ZsetEdit::RemoveRanks { start, end: start + count },
            0..5 => ZsetEdit::Remove(&member),
            5..20 => ZsetEdit::Set { member: &member, score: rng.choice(odd_scores).unwrap() },
            _ => ZsetEdit::Set { member: &member, score: rng.i8(..).into() },
        };
        assert_eq!(zset.apply(&edit, &thresholds()), apply_to_model(&mut model, &edit));
        assert_eq!(zset.len(), model.len());
        if round % 250 == 0 {
            assert_holds(&zset, &model);
            assert_holds(&frozen.0, &frozen.1);
            frozen = (zset.clone(), model.clone());
            if let Zset::Large(large) = &zset {
                deepest = deepest.max(large.order.checked_depth());
            }
        }
    }
    deepest
}

#[test]
fn a_small_set_agrees_with_a_sorted_vector() {
    assert_eq!(follow_model(100, 10_000), 0);
}

#[test]
fn a_large_set_and_its_clones_agree_with_a_sorted_vector() {
    assert_eq!(follow_model(9000, 32_000), 3);
}

#[test]
fn long_runs_of_ranks_go_from_any_place() {
    let model: Model = (0..20_000).map(|number| (number.to_string().into(), f64::from(number))).collect();
    let whole = Zset::of(model.iter().map(|(member, score)| (&member[..], *score)), &thresholds());
    for (start, end) in [(0, 19_999), (1, usize::MAX), (0, 20_000), (4000, 15_000), (usize::MAX, 0)] {
        let (mut zset, mut model, edit) =
            (whole.clone(), model.clone(), ZsetEdit::RemoveRanks { start, end });
        assert_eq!(zset.apply(&edit, &thresholds()), apply_to_model(&mut model, &edit));
        assert_holds(&zset, &model);
    }
    let (mut copy, mut cursor) = (Zset::default(), Some(0));
    while let Some(start) = cursor {
        cursor = whole.rebuild(start, &mut |edit| assert!(copy.apply(&edit, &thresholds())));
    }
    assert_holds(&copy, &model);
}
