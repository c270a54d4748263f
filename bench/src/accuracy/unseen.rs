//! The answers for the held-out programs. Whoever works on the analysis should not read on.

use super::case::Remedy::{MoveOut, Partition, Split};
use super::case::{ALIGNED_ELEMENTS, Case};

pub(crate) const CASES: &[Case] = &[
    Case::truly("unseen/buffer_pool.c"),
    Case::falsely("unseen/epoch_reclaimer.rs", &[Split]).and_truly(),
    Case::truly("unseen/event_labels.rs"),
    Case::falsely("unseen/expression_parser.c", ALIGNED_ELEMENTS),
    Case::innocent("unseen/hash_join.c").with_twin(ALIGNED_ELEMENTS),
    Case::falsely("unseen/log_indexer.go", ALIGNED_ELEMENTS),
    Case::truly("unseen/memory_quota.go"),
    Case::falsely("unseen/name_cache.cpp", &[MoveOut]).thin(),
    Case::falsely("unseen/option_pricer.cpp", ALIGNED_ELEMENTS),
    Case::falsely("unseen/packet_filter.cpp", &[Split]),
    Case::falsely("unseen/page_rank.c", &[MoveOut]).thin(),
    Case::innocent("unseen/route_search.go").with_twin(ALIGNED_ELEMENTS),
    Case::falsely("unseen/script_engine.c", ALIGNED_ELEMENTS),
    Case::innocent("unseen/sorted_runs.rs").with_twin(ALIGNED_ELEMENTS),
    Case::truly("unseen/spam_classifier.cpp").thin(),
    Case::falsely("unseen/sprite_canvas.c", &[Partition]).thin(),
    Case::innocent("unseen/table_decoder.c").with_twin(ALIGNED_ELEMENTS),
    Case::falsely("unseen/task_scheduler.c", ALIGNED_ELEMENTS).and_truly(),
    Case::innocent("unseen/upload_stages.cpp").with_twin(&[Split]),
    Case::falsely("unseen/write_barrier.c", &[Partition]),
];
