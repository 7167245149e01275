use super::*;

const BRACKETS: &str = include_str!("brackets.txt");

async fn report_of(brackets: impl AsRef<[u8]>, people: impl AsRef<[u8]>) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let paths = ["brackets", "people"].map(|name| folder.path().join(name));
    fs::write(&paths[0], brackets)?;
    fs::write(&paths[1], people)?;
    let (schedule, people) = load(&paths[0], &paths[1]).await?;
    Ok(report(&schedule, &people))
}

#[coscope::test]
async fn the_samples_give_the_control_values_and_bad_lines_are_skipped() {
    let report = report_of(BRACKETS, include_str!("people.txt")).await.unwrap();
    let expected = [
        "line 1: tax 4282",
        "line 2: tax 2959",
        r#"line 3: skipped: married must be o or n, found "x""#,
        "line 4: tax 11519",
        "line 5: tax 792",
        r#"line 6: skipped: salary must be 0 to 10^12, such as 1234.50, found "-5""#,
        "line 7: tax 11109",
    ];
    assert_eq!(report.lines().collect::<Vec<_>>(), expected);
}

#[coscope::test]
async fn files_are_read_as_people_save_them() {
    let brackets = format!("\u{feff}{}", BRACKETS.replace('\n', "\r\n\r\n").replace(':', " :\t"));
    let people = "\u{feff}O\t2\t60000\r\n\r\n \t\r  N  0 60000.00 ";
    let utf16: Vec<_> = people.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for people in [people.as_bytes(), &utf16] {
        let report = report_of(&brackets, people).await.unwrap();
        assert_eq!(report, "line 1: tax 4282\nline 4: tax 11519\n");
    }
}

#[coscope::test]
async fn an_income_at_a_limit_stays_in_that_bracket() {
    let report = report_of("72:0:0\n0:1:0", "n 0 100\nn 0 100.01").await.unwrap();
    assert_eq!(report, "line 1: tax 0\nline 2: tax 72\n");
}

#[test]
fn a_doubtful_person_is_refused() {
    let huge = format!("o 2 {}", Decimal::MAX);
    for line in ["o 2", "o 2 60 000", "o 2 60,000", "o 2 60.000", "o -1 5", "o 1.5 5", &huge] {
        assert!(input::person(line).is_err(), "{line}");
    }
}

#[coscope::test]
async fn a_bad_schedule_stops_the_run_and_says_where() {
    for (brackets, cause) in [
        ("10:0:0\n\n20:6.8:0\n0:1:0", "brackets: line 3: rate"),
        ("20:0:0\n10:0:0\n0:1:0", "brackets: line 2: the limit"),
        ("0:0:0\n10:0:0", "brackets: line 2: only the last"),
        ("10:0:0", "brackets: the last bracket"),
        ("\r\n", "brackets: the file is empty"),
    ] {
        let message = format!("{:#}", report_of(brackets, "n 0 1").await.unwrap_err());
        assert!(message.contains(cause), "{message}");
    }
}

#[coscope::test]
async fn a_missing_file_gives_one_line_that_names_it() {
    let files = ["brackets.txt", "absent.txt"].map(|name| Path::new(SAMPLES).join(name));
    let message = format!("{:#}", run(files.into()).await.unwrap_err());
    assert!(message.contains("absent.txt: ") && !message.contains('\n'), "{message}");
}

#[coscope::test]
async fn the_parallel_total_includes_a_last_short_batch() {
    let (schedule, population) = (input::schedule(BRACKETS).unwrap(), 2 * BATCH + 100);
    let in_sequence = total(&schedule, 0..population);
    assert!(in_sequence > total(&schedule, 0..2 * BATCH));
    assert_eq!(total_in_parallel(Arc::new(schedule), population).await, in_sequence);
}
