use eddy_core::Ecn;
use fastrand::Rng;

use super::*;

const MS: Duration = Duration::from_millis(1);
const COUNT: u32 = 100_000;

fn udp() -> UdpPayload {
    UdpPayload { payload: vec![0; 972], ecn: Some(Ecn::Ect0) }
}

/// When each of `count` packets of 1000 bytes leaves, if they enter one `gap` apart.
fn exits(link: Link, count: u32, gap: Duration) -> (Vec<Option<Duration>>, LinkStats) {
    let mut pipe = Pipe::new(link, Rng::with_seed(1));
    let carry = |index| pipe.carry(gap * index, &mut udp(), 28).map(|exit| exit.at);
    ((0..count).map(carry).collect(), pipe.stats)
}

#[track_caller]
fn assert_share(count: u64, share: f64) {
    let ratio = count as f64 / f64::from(COUNT) / share;
    assert!((0.9..1.1).contains(&ratio), "{count} for a share of {share}");
}

#[test]
fn a_burst_is_spread_at_the_rate_and_its_tail_dropped() {
    let ecn = EcnPolicy::MarkAbove(MS);
    let link = Link { queue: 3000, ecn, ..Link::new(8_000_000, 10 * MS) };
    let (exits, stats) = exits(link, 4, Duration::ZERO);
    assert_eq!(exits, [Some(11 * MS), Some(12 * MS), Some(13 * MS), None]);
    assert_eq!((stats.overflowed, stats.marked, stats.max_queue_delay), (1, 1, 2 * MS));
}

#[test]
fn each_harm_has_its_share() {
    let link = Link { reorder: 0.02, duplicate: 0.03, corrupt: 0.04, ..Link::default() };
    let (exits, stats) = exits(Link { loss: 0.01, ..link }, COUNT, MS / 2);
    let arrivals: Vec<_> = exits.iter().flatten().collect();
    assert_share(u64::from(COUNT) - arrivals.len() as u64, 0.01);
    assert_share(arrivals.windows(2).filter(|pair| pair[0] > pair[1]).count() as u64, 0.02);
    assert_share(stats.duplicated, 0.03);
    assert_share(stats.corrupted, 0.04);
}

#[test]
fn bursts_of_loss_have_their_share_and_length() {
    let link = Link { burst_loss: 0.2, burst_length: 5.0, ..Link::default() };
    let (exits, stats) = exits(link, COUNT, MS);
    assert_share(stats.lost, 0.2);
    let bursts = exits.split(Option::is_some).filter(|burst| !burst.is_empty());
    assert_share(bursts.count() as u64, 0.2 / 5.0);
}

#[test]
fn jitter_keeps_the_order_and_aggregation_makes_batches() {
    let (jittery, _) = exits(Link { jitter: 5 * MS, ..Link::default() }, 1000, MS);
    let delays = || (0..).zip(jittery.iter().flatten()).map(|(index, at)| *at - MS * index);
    assert!(jittery.is_sorted() && delays().all(|delay| delay <= 5 * MS));
    assert!(delays().any(|delay| delay < MS) && delays().any(|delay| delay > 4 * MS));
    let (batched, _) = exits(Link { aggregation: 2 * MS, ..Link::default() }, 5, MS);
    assert_eq!(batched, [0, 2, 2, 4, 4].map(|millis| Some(MS * millis)));
}

#[test]
fn the_mtu_counts_the_headers_and_an_outage_has_an_end() {
    let passes = |mtu| exits(Link { mtu, ..Link::default() }, 1, MS).0[0].is_some();
    assert_eq!([999, 1000].map(passes), [false, true]);
    let (exits, _) = exits(Link { outages: vec![MS..3 * MS], ..Link::default() }, 4, MS);
    assert_eq!(exits, [Some(Duration::ZERO), None, None, Some(3 * MS)]);
}

#[test]
fn corruption_flips_one_bit() {
    let mut pipe = Pipe::new(Link { corrupt: 1.0, ..Link::default() }, Rng::with_seed(1));
    for mut udp in vec![udp(); 100] {
        pipe.carry(MS, &mut udp, 28);
        assert_eq!(udp.payload.iter().map(|byte| byte.count_ones()).sum::<u32>(), 1);
    }
}

#[test]
fn a_change_of_rate_reaches_the_datagrams_in_the_queue() {
    let mut link = Link::new(8_000_000, Duration::ZERO);
    link.rate_changes = [(MS * 3 / 2, 800_000), (MS * 33 / 2, 8_000_000)].into();
    let (exits, stats) = exits(link, 4, Duration::ZERO);
    assert_eq!(exits, [2, 13, 33, 35].map(|halves| Some(MS * halves / 2)));
    assert_eq!(stats.mean_queue_delay(), 6 * MS);
}

#[test]
fn the_queue_holds_the_same_bytes_whatever_the_rate_will_be() {
    for rate in [80_000, 800_000_000] {
        let mut link = Link { queue: 10_500, ..Link::new(8_000_000, MS) };
        link.rate_changes.insert(2 * MS, rate);
        assert_eq!(exits(link, 20, Duration::ZERO).1.transmitted, 10, "{rate}");
    }
}

#[test]
fn a_trace_repeats_and_wastes_what_is_not_used() {
    let trace = Trace::new([2, 2, 10].map(|millis| MS * millis));
    assert_eq!(trace.as_ref().map(Trace::mean_rate), Some(3_600_000));
    let link = Link { trace, queue: 6000, ..Link::default() };
    let (burst, _) = exits(link.clone(), 7, Duration::ZERO);
    assert_eq!(burst[..6], [2, 2, 2, 10, 12, 12].map(|millis| Some(MS * millis)));
    assert_eq!(burst[6], None);
    let (sparse, _) = exits(link, 4, 10 * MS);
    assert_eq!(sparse, [2, 10, 20, 30].map(|millis| Some(MS * millis)));
    assert_eq!([vec![], vec![Duration::ZERO]].map(Trace::new), [None, None]);
}

#[test]
fn a_policer_passes_its_burst_and_then_its_rate_without_delay() {
    let link = Link { policer: Some(Policer::new(2_000_000, 30_000)), ..Link::default() };
    let (exits, stats) = exits(link, 1001, MS);
    assert_eq!(exits.iter().position(Option::is_none), Some(39));
    assert_eq!((stats.transmitted, stats.policed, stats.lost), (30 + 250, 721, 0));
    assert_eq!(stats.max_queue_delay, Duration::ZERO);
}

/// Twice as much as the link can send, so that the wait reaches 5 ms at 10 ms.
fn overload(codel: CoDel) -> (Vec<Option<Duration>>, LinkStats) {
    let link = Link { codel: Some(codel), queue: 1 << 30, ..Link::new(8_000_000, Duration::ZERO) };
    exits(link, 400, MS / 2)
}

#[test]
fn codel_drops_after_an_interval_and_then_by_its_control_law() {
    let (exits, stats) = overload(CoDel::dropping());
    let drops = exits.windows(2).filter(|pair| pair[1].is_none()).filter_map(|pair| pair[0]);
    // 110, then 100 ms later, then 100 / sqrt(2) and 100 / sqrt(3) ms later.
    assert_eq!(drops.map(|at| at.as_millis()).collect::<Vec<_>>(), [110, 210, 281, 339, 389]);
    assert_eq!((stats.aqm_dropped, stats.marked, stats.lost), (5, 0, 0));
    let (_, stats) = overload(CoDel::default());
    assert_eq!((stats.aqm_dropped, stats.marked), (0, 5));
}

#[test]
fn codel_spares_a_slow_link_with_one_packet_waiting() {
    let link = Link { codel: Some(CoDel::dropping()), ..Link::new(80_000, MS) };
    let mut pipe = Pipe::new(link, Rng::with_seed(1));
    for index in [0].into_iter().chain(0..100) {
        assert!(pipe.carry(100 * MS * index, &mut udp(), 28).is_some());
    }
    assert_eq!(pipe.stats.max_queue_delay, 100 * MS);
}

#[test]
fn cross_traffic_takes_its_part_of_the_link() {
    let with = |source| Link { cross_traffic: vec![source], ..Link::new(8_000_000, MS) };
    // Together they offer 12 Mbit/s.
    let (_, stats) = exits(with(CrossTraffic::constant(8_000_000)), COUNT / 2, 2 * MS);
    assert_share(stats.cross_packets, 2.0 / 3.0);
    let carried = stats.transmitted + (stats.cross_packets - stats.cross_dropped) * 3 / 2;
    assert!(carried.abs_diff(COUNT.into()) < 50 && stats.overflowed > 1000, "{stats:?}");

    let source = CrossTraffic::on_off(12_000_000, 100 * MS, 300 * MS);
    let (exits, stats) = exits(with(source), COUNT, 2 * MS);
    assert_share(stats.cross_packets, 0.5);
    let is_prompt = |index: u32| exits[index as usize] == Some(2 * MS * (index + 1));
    assert!(!(210..250).any(is_prompt) && (280..400).all(is_prompt));
}

#[test]
fn a_day_of_cross_traffic_without_datagrams_is_skipped() {
    let mut link = Link::new(1_000_000_000, MS);
    link.cross_traffic.push(CrossTraffic::constant(500_000_000));
    let (exits, stats) = exits(link, 2, Duration::from_secs(86_400));
    assert!(exits[1].is_some() && stats.cross_packets < 200_000, "{stats:?}");
}
