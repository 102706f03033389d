//! Box blur of a 2D array, with a running time independent of the radius.

/// Replaces each value by the mean of the square within `radius` of it. Coordinates are clamped at the edges.
pub fn box_blur(values: &mut [f32], width: usize, radius: usize) {
    if radius == 0 || values.is_empty() {
        return;
    }
    let (height, scale) = (values.len() / width, 1.0 / (2 * radius + 1).pow(2) as f32);
    let source = values.to_vec();
    let get_row = |y: usize| &source[y.saturating_sub(radius).min(height - 1) * width..][..width];
    let mut column_sums = vec![0.0; width];
    (0..2 * radius).for_each(|y| column_sums.iter_mut().zip(get_row(y)).for_each(|(sum, value)| *sum += value));
    for (y, target) in values.chunks_mut(width).enumerate() {
        column_sums.iter_mut().zip(get_row(y + 2 * radius)).for_each(|(sum, value)| *sum += value);
        let get_column_sum = |x: usize| column_sums[x.saturating_sub(radius).min(width - 1)];
        let mut sum: f32 = (0..2 * radius).map(get_column_sum).sum();
        for (x, target) in target.iter_mut().enumerate() {
            sum += get_column_sum(x + 2 * radius);
            *target = sum * scale;
            sum -= get_column_sum(x);
        }
        column_sums.iter_mut().zip(get_row(y)).for_each(|(sum, value)| *sum -= value);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn impulse_response_is_a_uniform_square() {
        let mut values = [0.0; 35];
        values[17] = 9.0;
        super::box_blur(&mut values, 7, 1);
        let unit_indices: Vec<_> = (0..35).filter(|&index| values[index] == 1.0).collect();
        assert_eq!((unit_indices, values.iter().sum()), (vec![9, 10, 11, 16, 17, 18, 23, 24, 25], 9.0));
    }
}
