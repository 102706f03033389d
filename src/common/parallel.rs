//! Runs long, independent jobs in parallel, up to the configured thread count.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::common::error::Result;

/// Runs `job(0..job_count)`, `max_concurrency` at a time, and returns the results in order. Stops at the first error.
///
/// Jobs run on dedicated threads: a rayon thread that blocks on nested work would steal
/// another job, so memory use would be unbounded.
pub fn run_jobs<T: Send>(
    job_count: usize,
    max_concurrency: usize,
    job: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next_index = AtomicUsize::new(0);
    let run_worker = || -> Result<Vec<_>> {
        let indices = std::iter::repeat_with(|| next_index.fetch_add(1, Ordering::Relaxed))
            .take_while(|&index| index < job_count);
        let worker_results = indices.map(|index| Ok((index, job(index)?))).collect();
        next_index.store(job_count, Ordering::Relaxed);
        worker_results
    };
    let mut results = Vec::with_capacity(job_count);
    std::thread::scope(|scope| -> Result<()> {
        let workers: Vec<_> = (0..rayon::current_num_threads().min(job_count).min(max_concurrency.max(1)))
            .map(|_| scope.spawn(run_worker))
            .collect();
        for worker in workers {
            results.extend(worker.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload))?);
        }
        Ok(())
    })?;
    results.sort_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
