//! The two spellings of a connection string.
//!
//! tokio-postgres has parsers of its own, but they refuse `sslrootcert` and `verify-full`, and do
//! not tell a port that was left out, which `PGPORT` fills, from 5432.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

type Pairs = Vec<(String, String)>;

/// The keys and values of a URL, a `key=value` string or a bare database name, in order.
pub(super) fn parse(text: &str) -> Result<Pairs> {
    let text = text.trim();
    match text.split_once("://") {
        Some(("postgres" | "postgresql", rest)) => url(rest),
        Some((before, _)) if !before.contains('=') => {
            bail!("a URL must start with postgresql:// or postgres://")
        }
        _ if text.contains(['=', ':', '@']) => key_values(text),
        _ => Ok(vec![("dbname".to_owned(), text.to_owned())]),
    }
}

fn url(text: &str) -> Result<Pairs> {
    let before_path = text.split('/').next().unwrap_or_default();
    let (credentials, rest) = match before_path.rfind('@') {
        Some(at) => (&text[..at], &text[at + 1..]),
        None => ("", text),
    };
    let (user, password) = split(credentials, ':');
    let (location, query) = split(rest, '?');
    let (addresses, dbname) = split(location, '/');
    ensure!(
        !dbname.contains('@'),
        "the URL has an @ after a /; write a / in a password as %2F, and an @ in a name as %40"
    );
    let addresses = addresses.split(',').map(address);
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.collect::<Result<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut pairs =
        vec![("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", dbname)];
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        pairs.push(match parameter.split_once('=') {
            Some(("ssl", "true")) => ("sslmode", "require"),
            Some(pair) => pair,
            None => bail!("a parameter after the URL's ? has no ="),
        });
    }
    let decoded = |(key, value)| Ok((decode(key)?, decode(value)?));
    pairs.into_iter().map(decoded).collect()
}

fn address(text: &str) -> Result<(&str, &str)> {
    let Some(ipv6) = text.strip_prefix('[') else {
        return Ok(split(text, ':'));
    };
    let bare = ipv6.strip_suffix(']').map(|host| (host, ""));
    bare.or(ipv6.split_once("]:")).context("an IPv6 address in a URL is written as [address] or [address]:port")
}

fn split(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    let decoded = decoded.context("a %-escape in the URL is not UTF-8; write a % as %25")?;
    Ok(decoded.into_owned())
}

fn key_values(mut text: &str) -> Result<Pairs> {
    let mut pairs = Vec::new();
    while !text.trim().is_empty() {
        let pair = text.split_once('=');
        let (key, rest) = pair
            .filter(|(key, _)| key.split_whitespace().count() == 1)
            .context("expected key=value; put a value that has spaces in single quotes")?;
        let (value, rest) = value(rest.trim_start())?;
        pairs.push((key.trim().to_owned(), value));
        text = rest;
    }
    Ok(pairs)
}

/// The value that `text` starts with, and what follows it.
fn value(text: &str) -> Result<(String, &str)> {
    let quoted = text.starts_with('\'');
    let mut chars = text[usize::from(quoted)..].chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if quoted => return Ok((value, chars.as_str())),
            Some(c) if quoted || !c.is_whitespace() => value.push(c),
            None if quoted => bail!("a quoted value has no closing quote"),
            _ => return Ok((value, chars.as_str())),
        }
    }
}

#[cfg(test)]
mod tests {
    fn parsed(text: &str) -> String {
        let pairs = super::parse(text).unwrap().into_iter();
        let given = pairs.filter(|(_, value)| !value.is_empty());
        given.map(|(key, value)| format!("{key}={value};")).collect()
    }

    #[test]
    fn a_url_is_split_before_it_is_decoded() {
        assert_eq!(
            parsed("postgres://a%40b:p:@%2F@[::1]:7,%2Ftmp/d%3Fb?ssl=true&options=-c%20a=b"),
            "user=a@b;password=p:@/;host=::1,/tmp;port=7,;dbname=d?b;\
             sslmode=require;options=-c a=b;"
        );
        assert_eq!(parsed("postgresql://"), "");
    }

    #[test]
    fn values_may_be_quoted_escaped_and_spaced() {
        assert_eq!(
            parsed(r"host = h password='a \'b\' c=d'  dbname=x\ y user=''"),
            "host=h;password=a 'b' c=d;dbname=x y;"
        );
        assert_eq!(parsed("shop\r\n"), "dbname=shop;");
    }
}
