# The half of `Sandbox.forward` that runs in the sandbox. forwarding.py describes the frames.
# It uses only what Debian's perl-base has, which even the smallest Debian and Ubuntu images hold.
use strict;
use Errno qw(EAGAIN EINTR);
use Fcntl qw(F_SETFL O_NONBLOCK);
use Socket qw(:DEFAULT IPPROTO_TCP TCP_NODELAY);

my ($wanted_port, $hosts_network, $window, $largest, $most, $patience) = @ARGV;
my ($READY, $OPEN, $DATA, $CREDIT, $END, $RESET, $CLOSE) = (1 .. 7);
my ($input, $last_id, %connections) = ('', 0);

$0 = 'niceeval-relay';    # so that an agent's `pkill perl` passes it by
$SIG{PIPE} = 'IGNORE';
$| = 1;

sub tell_host {
    my ($kind, $id, $number, $data) = @_;
    print pack('CNN', $kind, $id, $number) . $data or exit 1;
}

sub listen_on {
    socket(my $door, PF_INET, SOCK_STREAM, 0) or return;
    setsockopt($door, SOL_SOCKET, SO_REUSEADDR, 1);
    bind($door, pack_sockaddr_in($_[0], INADDR_LOOPBACK)) && listen($door, 1024) or return;
    fcntl($door, F_SETFL, O_NONBLOCK);
    return $door;
}

sub own_network {
    open(my $boot, '<', '/proc/sys/kernel/random/boot_id') or return '';
    return <$boot> . readlink('/proc/self/ns/net');
}

# Until a connection has ended well, closing it resets it, even if this process is killed.
sub resets_on_close { setsockopt($_[0], SOL_SOCKET, SO_LINGER, pack('ii', $_[1], 0)) }

sub admit {
    accept(my $socket, $_[0]) or return;
    fcntl($socket, F_SETFL, O_NONBLOCK);
    setsockopt($socket, IPPROTO_TCP, TCP_NODELAY, 1);
    resets_on_close($socket, 1);
    my $id = ++$last_id;
    $connections{$id} = {id => $id, socket => $socket, credit => $window, unsent => ''};
    tell_host($OPEN, $id, 0);
}

# After a failed read or write. The connection counts until the host has let go of it too.
sub fail {
    my ($it) = @_;
    return if $! == EAGAIN || $! == EINTR;
    close delete $it->{socket};
    tell_host($RESET, $it->{id}, 0);
}

sub take_from {
    my ($it) = @_;
    my $room = $it->{credit} < $largest ? $it->{credit} : $largest;
    my $size = sysread($it->{socket}, my $data, $room);
    return fail($it) unless defined $size;
    $it->{credit} -= $size;
    $it->{has_ended} = !$size;
    tell_host($size ? $DATA : $END, $it->{id}, $size, $data);
}

sub give_to {
    my ($it) = @_;
    my $size = syswrite($it->{socket}, $it->{unsent});
    return fail($it) unless defined $size;
    substr($it->{unsent}, 0, $size, '');
    # In batches, since a frame to or from a remote sandbox may cost a request.
    return if ($it->{owed} += $size) < $window / 4;
    tell_host($CREDIT, $it->{id}, delete $it->{owed});
}

sub hear_host {
    sysread(STDIN, $input, $window, length $input) or exit 0;
    while (length $input >= 9) {
        my ($kind, $id, $number) = unpack('CNN', $input);
        my $size = $kind == $DATA ? $number : 0;
        last if length $input < 9 + $size;
        my $data = substr(substr($input, 0, 9 + $size, ''), 9);
        my $it = $connections{$id} or next;
        $it->{unsent} .= $data;
        $it->{credit} += $number if $kind == $CREDIT;
        $it->{must_end} = 1 if $kind == $END;
        $it->{must_close} = 1 if $kind == $CLOSE;
        if ($kind == $RESET) {
            # What came before the reset may say why.
            syswrite($it->{socket}, $it->{unsent}) if $it->{socket};
            delete $connections{$id};
        }
    }
}

# Pass on an end or a close, once all that came before it has been sent.
sub settle {
    my ($it) = @_;
    if (my $socket = $it->{socket}) {
        return if length $it->{unsent};
        shutdown($socket, 1) if delete $it->{must_end};
        resets_on_close($socket, 0) if $it->{must_close};
    }
    delete $connections{$it->{id}} if $it->{must_close};
}

# On the host's own network, a relay at the host's port would lead to itself.
my $door = (own_network() ne $hosts_network && listen_on($wanted_port)) || listen_on(0)
    or die "cannot listen on 127.0.0.1: $!\n";
tell_host($READY, 0, (unpack_sockaddr_in(getsockname $door))[0]);

while (1) {
    my ($readable, $writable) = ('', '');
    my @live = grep { $_->{socket} } values %connections;
    vec($readable, fileno STDIN, 1) = 1;
    vec($readable, fileno $door, 1) = 1 if keys %connections < $most;
    for my $it (@live) {
        vec($readable, fileno $it->{socket}, 1) = 1 if $it->{credit} && !$it->{has_ended};
        vec($writable, fileno $it->{socket}, 1) = 1 if length $it->{unsent};
    }
    # A remote service may keep stdin open after niceeval has died.
    my $count = select($readable, $writable, undef, $patience) or die "niceeval fell silent\n";
    next if $count < 0;
    for my $it (@live) {
        my $number = fileno $it->{socket};
        take_from($it) if vec($readable, $number, 1);
        give_to($it) if vec($writable, $number, 1) && $it->{socket};
    }
    admit($door) if vec($readable, fileno $door, 1);
    hear_host() if vec($readable, fileno STDIN, 1);
    settle($_) for @{[values %connections]};
}
