//! Levenberg–Marquardt minimisation of a smooth loss of residuals.

use nalgebra::{SMatrix, SVector};

const MAX_ITERATIONS: usize = 400;

/// A loss summed over residuals, with its gradient and Hessian with respect to `N` coefficients.
pub(crate) struct LossExpansion<const N: usize> {
    /// The total loss.
    pub loss: f64,
    /// The negative gradient of `loss`.
    pub negative_gradient: SVector<f64, N>,
    /// The Gauss–Newton approximation of the Hessian.
    pub hessian: SMatrix<f64, N, N>,
    residual_count: usize,
}

impl<const N: usize> LossExpansion<N> {
    /// Sums one term per residual: the loss with its first and second derivative, and the prediction's gradient.
    #[inline]
    pub(crate) fn from_terms(terms: impl Iterator<Item = ([f64; 3], SVector<f64, N>)>) -> Self {
        let mut expansion =
            Self { loss: 0.0, negative_gradient: SVector::zeros(), hessian: SMatrix::zeros(), residual_count: 0 };
        for ([loss, first_derivative, second_derivative], gradient) in terms {
            expansion.loss += loss;
            expansion.residual_count += 1;
            expansion.negative_gradient += first_derivative * gradient;
            for (column, column_gradient) in expansion.hessian.data.0.iter_mut().zip(gradient.data.0[0]) {
                column
                    .iter_mut()
                    .zip(gradient.data.0[0])
                    .for_each(|(sum, row_gradient)| *sum += second_derivative * column_gradient * row_gradient);
            }
        }
        expansion
    }
}

/// Half the squared `residual` and its two derivatives, so that the Hessian is JᵀJ.
pub(crate) fn compute_half_squared_loss(residual: f64) -> [f64; 3] {
    [residual * residual / 2.0, residual, 1.0]
}

/// The result of [`minimise_loss`].
pub(crate) struct OptimisationResult<const N: usize> {
    /// The coefficients of lowest loss.
    pub coefficients: SVector<f64, N>,
    /// The loss and its derivatives at `coefficients`.
    pub expansion: LossExpansion<N>,
    /// Whether a full Newton step would reduce the loss by less than the tolerance.
    pub has_converged: bool,
}

/// Optimises the first `coefficient_count` of `coefficients`, until the predicted relative loss reduction is below
/// `tolerance`.
pub(crate) fn minimise_loss<const N: usize>(
    mut coefficients: SVector<f64, N>,
    coefficient_count: usize,
    tolerance: f64,
    expand_loss: impl Fn(&SVector<f64, N>) -> LossExpansion<N>,
) -> OptimisationResult<N> {
    let (mut expansion, mut damping) = (expand_loss(&coefficients), 1e-6);
    // With an exact fit the loss is only rounding error, so the relative tolerance is never met.
    let absolute_tolerance = 1e-20 * expansion.residual_count as f64;
    for _ in 0..MAX_ITERATIONS {
        let compute_step = |damping: f64| {
            let mut damped = expansion.hessian;
            (0..N).for_each(|index| damped[(index, index)] += damping * expansion.hessian[(index, index)]);
            invert_leading_block(&damped, coefficient_count).map(|inverse| inverse * expansion.negative_gradient)
        };
        if compute_step(0.0).is_some_and(|step| {
            step.dot(&expansion.negative_gradient) <= tolerance * expansion.loss + absolute_tolerance
        }) {
            return OptimisationResult { coefficients, expansion, has_converged: true };
        }
        let trial = compute_step(damping).map(|step| (step, expand_loss(&(coefficients + step))));
        match trial.filter(|(_, trial_expansion)| trial_expansion.loss < expansion.loss) {
            Some((step, trial_expansion)) => {
                let predicted_reduction = step.dot(&(expansion.negative_gradient - expansion.hessian * step / 2.0));
                let gain_ratio = (expansion.loss - trial_expansion.loss) / predicted_reduction;
                damping *= (1.0 - (2.0 * gain_ratio - 1.0).powi(3)).max(0.1);
                (coefficients, expansion) = (coefficients + step, trial_expansion);
            }
            None if damping > 1e12 => break,
            None => damping = (6.0 * damping).max(1e-10),
        }
    }
    OptimisationResult { coefficients, expansion, has_converged: false }
}

/// Inverts the leading `size` × `size` block of the positive definite `matrix`. Returns `None` if it is near-singular.
pub(crate) fn invert_leading_block<const N: usize>(
    matrix: &SMatrix<f64, N, N>,
    size: usize,
) -> Option<SMatrix<f64, N, N>> {
    const MIN_PIVOT: f64 = 1e-6;
    let scale =
        SVector::<f64, N>::from_fn(|index, _| if index < size { matrix[(index, index)].sqrt().recip() } else { 0.0 });
    let scales = scale * scale.transpose();
    let mut normalised = matrix.component_mul(&scales);
    normalised.fill_diagonal(1.0);
    let factor = normalised.cholesky().filter(|_| scale.sum().is_finite())?;
    factor.l_dirty().diagonal().iter().all(|&pivot| pivot > MIN_PIVOT).then(|| factor.inverse().component_mul(&scales))
}
