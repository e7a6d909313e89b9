//! Resource quantities. The API server refuses a bad one without saying where it is.

use serde_json::Value;

use super::json::fields;
use crate::k8s::Problem;

const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// Checks the `requests` and `limits` of the `resources` at `field`.
pub fn check_resources(field: &str, resources: &Value) -> Result<(), Problem> {
    for bound in ["requests", "limits"] {
        let mut amounts = fields(&resources[bound]);
        if let Some((name, amount)) = amounts.find(|(_, amount)| {
            amount
                .as_str()
                .is_some_and(|text| !is_quantity(text.trim()))
        }) {
            return Err(Problem::invalid(
                &format!("{field}.{bound}.{name}"),
                format_args!("{amount} is not a quantity, such as 500m or 2Gi"),
            ));
        }
    }
    Ok(())
}

fn is_quantity(text: &str) -> bool {
    amount(text).is_some()
}

/// What a quantity comes to, by which two spellings of it can be compared.
pub fn value_of(quantity: &Value) -> Option<f64> {
    quantity.as_f64().or_else(|| amount(quantity.as_str()?))
}

fn amount(text: &str) -> Option<f64> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    if let Some((_, power)) = BINARY.iter().zip(1..).find(|(known, _)| **known == suffix) {
        return Some(number.parse::<f64>().ok()? * 1024_f64.powi(power));
    }
    let exponent: i32 = match DECIMAL
        .iter()
        .zip(-3..)
        .find(|(known, _)| **known == suffix)
    {
        Some((_, power)) => 3 * power,
        None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    // Multiplying would round 700m and 0.7 differently.
    format!("{number}e{exponent}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (one, other) in [("0.7", "700m"), ("1.5Gi", "1536Mi"), ("2k", "2e3")] {
            assert_eq!(amount(one).unwrap(), amount(other).unwrap());
        }
        assert_ne!(amount("1G"), amount("1Gi"));
    }

    #[test]
    fn quantities_follow_kubernetes_grammar() {
        for text in ["1", "0.5", ".5", "500m", "2Gi", "1E", "1e3", "1E-3", "+1k"] {
            assert!(is_quantity(text), "{text}");
        }
        for text in ["", "1GB", "1K", "1 Gi", "banana", "inf", "1.2.3"] {
            assert!(!is_quantity(text), "{text}");
        }
    }
}
