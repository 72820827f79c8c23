//! Every value of every type comes back equal.

use pgretire::Bounds;
use pgretire_tests::Sql;
use postgres_protocol::escape::escape_literal;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::site::*;
use crate::values::{DECLARE, TYPES};

const TABLES: usize = 25;

/// A type, and an expression for each row's value.
type Column = (String, Vec<String>);

/// Exports and imports a day that has these columns, and fails unless its types and rows are the same.
async fn round_trip(site: &Site, day: i32, columns: &[Column]) {
    let names = (0..columns.len()).map(|n| format!("\"c{n} \"\"é\"\".x\""));
    let added: Vec<_> = names.clone().zip(columns).map(|(name, (kind, _))| format!("ADD {name} {kind}")).collect();
    let rows = (0..columns.iter().map(|(_, values)| values.len()).max().unwrap()).map(|row| {
        let values: Vec<_> = columns.iter().map(|(_, values)| values.get(row).map_or("NULL", String::as_str)).collect();
        format!("INSERT INTO t VALUES ({row}, day({day}), NULL, {});", values.join(", "))
    });
    site.add_days("t", [day]).await;
    let client = site.connect().await;
    client.run("SET extra_float_digits = 1; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = postgres").await;
    client.run(&format!("ALTER TABLE t {}; {}", added.join(", "), rows.collect::<String>())).await;
    let contents = async |table: &str| {
        let types = format!(
            "SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
             WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        );
        let rows = format!("SELECT r::text FROM {table} r WHERE at < day(-30) ORDER BY id");
        [client.column::<String>(&types).await, client.column(&rows).await].concat()
    };
    let before = contents("t").await;
    let report = drain(&site.exporting()).await;
    assert!(report.has("retired"), "{report:?}\n{columns:?}");
    let imported =
        site.import(site.bounds(day).await, "back").await.unwrap_or_else(|error| panic!("{error}\n{columns:?}"));
    assert_eq!((contents("back").await, imported.notices), (before, vec![]));
    let dropped: Vec<_> = names.map(|name| format!("DROP {name}")).collect();
    client.run(&format!("DROP TABLE back; ALTER TABLE t {}", dropped.join(", "))).await;
}

/// With settings under which the text of a value does not read back as the same.
async fn unfriendly_site() -> Site {
    let site = Site::new([]).await;
    site.run(DECLARE).await;
    let settings = [
        "extra_float_digits = -5",
        "DateStyle = 'SQL, DMY'",
        "TimeZone = 'Asia/Kathmandu'",
        "IntervalStyle = sql_standard",
    ];
    let name = site.name();
    site.run(&settings.map(|setting| format!("ALTER DATABASE {name} SET {setting};")).concat()).await;
    site
}

/// Those of the types that this server can make values of. XML is optional.
async fn usable_types(site: &Site) -> Vec<(&'static str, &'static [&'static str])> {
    let has_xml = site.connect().await.batch_execute("SELECT '<a/>'::xml").await.is_ok();
    TYPES.iter().copied().filter(|(kind, _)| has_xml || *kind != "xml").collect()
}

fn literal(text: &str, kind: &str) -> String {
    format!("{}::{kind}", escape_literal(text))
}

#[tokio::test]
async fn each_extreme_value_comes_back_alone_in_an_array_and_beside_the_others() {
    let site = unfriendly_site().await;
    let listed =
        TYPES.iter().map(|(kind, _)| format!("{}::regtype", escape_literal(kind))).collect::<Vec<_>>().join(", ");
    let unlisted = format!(
        "SELECT typname::text FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm')
           AND typarray <> 0 AND oid NOT IN ({listed})"
    );
    assert_eq!(site.column::<String>(&unlisted).await, ["gtsvector"], "only that one takes no input");

    let (types, mut days) = (usable_types(&site).await, (1..).map(|n| -40 - n));
    // A column for each value, so that one which needs the text form does not take the others with it.
    let each = types.iter().flat_map(|(kind, values)| values.iter().map(move |value| (*kind, literal(value, kind))));
    let alone: Vec<_> = each.clone().map(|(kind, value)| (kind.to_owned(), vec![value])).collect();
    let listed: Vec<_> = each
        .map(|(kind, value)| {
            (format!("{kind}[]"), vec![format!("array_append(array_append(NULL::{kind}[], {value}), NULL)")])
        })
        .collect();
    let together: Vec<_> = types
        .iter()
        .map(|(kind, values)| (kind.to_string(), values.iter().map(|it| literal(it, kind)).collect()))
        .collect();
    for columns in alone.chunks(100).chain(listed.chunks(100)).chain([&together[..]]) {
        round_trip(&site, days.next().unwrap(), columns).await;
    }
}

#[tokio::test]
async fn an_array_that_once_held_a_null_comes_back() {
    let site = Site::new([-40]).await;
    site.run("ALTER TABLE t ADD list int[] DEFAULT '{NULL, 2}'; UPDATE t SET list[1] = 1").await;
    assert!(drain(&site.exporting()).await.has("retired"));
    site.import(Bounds::ALL, "back").await.unwrap();
    assert_eq!(site.value::<Vec<i32>>("SELECT list FROM back").await, [1, 2]);
}

/// A type, and a strategy for the text of its values.
fn scalar(
    types: Vec<(&'static str, &'static [&'static str])>,
) -> impl Strategy<Value = (String, BoxedStrategy<String>)> {
    let digits = |most: usize| {
        vec(prop_oneof![Just('0'), proptest::char::range('0', '9')], 0..=most).prop_map(String::from_iter)
    };
    let number = move |whole, places| {
        (select(vec!["", "-"]), digits(whole), digits(places))
            .prop_map(|(sign, whole, places)| format!("{sign}0{whole}.{places}"))
            .boxed()
    };
    let any_of = |kind: &str, values: BoxedStrategy<String>| Just((kind.to_owned(), values));
    prop_oneof![
        8 => select(types).prop_map(|(kind, values)| (kind.to_owned(), select(values).prop_map(str::to_owned).boxed())),
        3 => (1..=45_usize, any::<Index>()).prop_map(move |(precision, scale)| {
            let scale = scale.index(precision + 1);
            (format!("numeric({precision}, {scale})"), number(precision - scale, scale))
        }),
        1 => any_of("numeric", number(50, 50)),
        1 => any_of("bigint", any::<i64>().prop_map(|n| n.to_string()).boxed()),
        1 => any_of("double precision", any::<f64>().prop_map(|n| format!("{n:e}")).boxed()),
        1 => any_of("text", vec(any::<char>(), 0..40).prop_map(|text| text.into_iter().filter(|c| *c != '\0').collect()).boxed()),
        1 => any_of("interval", any::<[i32; 3]>().prop_map(|[a, b, c]| format!("{a:+} mons {b:+} days {c:+} microseconds")).boxed()),
    ]
}

/// How a column holds the type.
#[derive(Clone, Copy, Debug)]
enum Wrapping {
    Bare,
    List,
    Domain,
    ListOfDomain,
    Composite,
    Matrix,
    ShiftedList,
}

/// The statement that declares the column's type under this name, if it needs one, and the column.
fn wrap(wrapping: Wrapping, name: &str, kind: &str, rows: &[Vec<Option<String>>]) -> (String, Column) {
    let domain = format!("CREATE DOMAIN {name} AS {kind};");
    let (declare, column, element) = match wrapping {
        Wrapping::Bare => (String::new(), kind.to_owned(), kind),
        Wrapping::Domain => (domain, name.to_owned(), name),
        Wrapping::ListOfDomain => (domain, format!("{name}[]"), name),
        Wrapping::Composite => (format!("CREATE TYPE {name} AS (a {kind}, b {kind}[]);"), name.to_owned(), kind),
        Wrapping::List | Wrapping::Matrix | Wrapping::ShiftedList => (String::new(), format!("{kind}[]"), kind),
    };
    let value = |texts: &Vec<Option<String>>| {
        let values: Vec<_> = texts
            .iter()
            .map(|text| text.as_ref().map_or(format!("NULL::{element}"), |it| literal(it, element)))
            .collect();
        let list =
            values.iter().fold(format!("'{{}}'::{element}[]"), |list, value| format!("array_append({list}, {value})"));
        match (wrapping, values.first()) {
            (Wrapping::List | Wrapping::ListOfDomain, _) => list,
            (_, None) => "NULL".to_owned(),
            (Wrapping::Bare | Wrapping::Domain, Some(first)) => first.clone(),
            (Wrapping::Composite, Some(first)) => format!("ROW({first}, {list})::{name}"),
            (Wrapping::Matrix, Some(first)) => format!("array_fill({first}, ARRAY[2, 1, 2])"),
            (Wrapping::ShiftedList, Some(first)) => format!("array_fill({first}, ARRAY[2], ARRAY[-3])"),
        }
    };
    (declare, (column, rows.iter().map(value).collect()))
}

#[tokio::test]
async fn generated_tables_come_back_equal() {
    use Wrapping::*;
    let site = unfriendly_site().await;
    let wrappings = select(vec![Bare, Bare, Bare, List, List, Domain, ListOfDomain, Composite, Matrix, ShiftedList]);
    let column = (scalar(usable_types(&site).await), wrappings).prop_flat_map(|((kind, values), wrapping)| {
        (Just(wrapping), Just(kind), vec(vec(proptest::option::weighted(0.85, values), 0..4), 1..8))
    });
    let (tables, mut runner) = (vec(column, 1..40), TestRunner::deterministic());
    for number in 0..TABLES {
        let table = tables.new_tree(&mut runner).unwrap().current();
        let wrapped =
            table.iter().enumerate().map(|(n, (how, kind, rows))| wrap(*how, &format!("t{number}c{n}"), kind, rows));
        let (declarations, columns): (String, Vec<_>) = wrapped.unzip();
        site.run(&declarations).await;
        round_trip(&site, -40 - number as i32, &columns).await;
    }
}

#[tokio::test]
async fn json_comes_back_equal_from_a_database_that_is_not_utf8() {
    let site = Site::new([]).await;
    let (name, folder) = (format!("{}_latin1", site.name()), tempfile::tempdir().unwrap());
    let create =
        format!("CREATE DATABASE {name} OWNER {} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0", site.name());
    site.superuser().await.run(&create).await;
    let pool = pgretire_tests::pool(&site.server().url(site.name(), &name), 8);
    pgretire::Schema::engine().migrate(&pool).await.unwrap();
    let mut db = pool.get().await.unwrap();
    db.batch_execute(
        "CREATE TABLE t (at date, details jsonb) PARTITION BY RANGE (at);
         CREATE TABLE old PARTITION OF t FOR VALUES FROM ('2020-01-01') TO ('2020-01-02');
         INSERT INTO t SELECT '2020-01-01', jsonb_build_array('JosÃ©', repeat('x', 100)) FROM generate_series(1, 70000); ANALYZE old",
    )
    .await
    .unwrap();
    let store = pgretire_export::Store::open(folder.path().to_str().unwrap()).unwrap();
    drain(&pgretire::Engine::new(pool.clone(), vec![family().export(store.clone())], Default::default()).unwrap())
        .await;
    store.import(&mut db, &pgretire_export::Import::new("t", Bounds::ALL, "back"), |_, _| {}).await.unwrap();
    let equal = db.query_one("SELECT count(*) FROM back WHERE details ->> 0 = 'JosÃ©'", &[]).await.unwrap();
    assert_eq!(equal.get::<_, i64>(0), 70_000);
}
