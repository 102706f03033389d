//! Compares names regardless of letter case and Unicode form.

use unicode_normalization::UnicodeNormalization;

/// Splits `name` at non-alphanumeric characters into lowercase, NFKC-normalised tokens.
pub(crate) fn tokenize_name(name: &str) -> Vec<String> {
    let normalized: String = name.nfkc().collect();
    let words = normalized.split(|character: char| !character.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// Returns a comparison key for `name` that ignores letter case, Unicode form, spacing and a trailing period.
pub(crate) fn fold_name(name: &str) -> String {
    // Uppercasing first maps ß to SS, and both lowercase forms of sigma to Σ.
    let folded = name.nfkc().collect::<String>().to_uppercase().to_lowercase();
    folded.trim_end_matches('.').split_whitespace().collect::<Vec<_>>().join(" ").nfkc().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_form_and_spacing_are_ignored_but_punctuation_is_not() {
        for (left, right) in [("Süd  Hang", "SU\u{308}D hang"), ("Straße", "STRASSE"), ("Ａ1.", "a1")] {
            assert_eq!(fold_name(left), fold_name(right));
        }
        assert_ne!(fold_name("1.1"), fold_name("1-1"));
        assert_eq!(tokenize_name("Ho\u{308}he （m²）"), ["höhe", "m2"]);
    }
}
