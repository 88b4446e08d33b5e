import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.util.concurrent.CompletableFuture;
import org.apache.bookkeeper.client.BKException;
import org.apache.bookkeeper.client.api.ReadHandle;
import org.apache.bookkeeper.mledger.Entry;
import org.apache.bookkeeper.mledger.impl.ManagedLedgerImpl;
import org.apache.pulsar.broker.service.persistent.PersistentTopic;
import org.apache.pulsar.broker.service.plugin.EntryFilter;
import org.apache.pulsar.broker.service.plugin.FilterContext;
import org.apache.pulsar.common.api.proto.KeyValue;

/**
 * An entry filter that rejects messages with the property "reject". One with "lose" makes it delete
 * that ledger from BookKeeper, which nothing outside a standalone's process can reach. One with
 * "hole", whose value is a topic, a ledger and an entry, makes that one entry unreadable.
 */
public final class Faulty implements EntryFilter {
  @Override
  public FilterResult filterEntry(Entry entry, FilterContext context) {
    for (KeyValue property : context.getMsgMetadata().getPropertiesList()) {
      if (property.getKey().equals("reject")) {
        return FilterResult.REJECT;
      }
      if (property.getKey().equals("hole")) {
        String[] place = property.getValue().split(" ");
        var topics = context.getSubscription().getTopic().getBrokerService();
        var topic = (PersistentTopic) topics.getTopicReference(place[0]).orElseThrow();
        loseEntry(topic.getManagedLedger(), Long.parseLong(place[1]), Long.parseLong(place[2]));
      }
      if (property.getKey().equals("lose")) {
        var pulsar = context.getSubscription().getTopic().getBrokerService().pulsar();
        long ledger = Long.parseLong(property.getValue());
        pulsar.getBookKeeperClient().newDeleteLedgerOp().withLedgerId(ledger).execute().join();
      }
    }
    return FilterResult.ACCEPT;
  }

  /** Until the topic is unloaded, every read that includes the entry fails as a bookie's would. */
  @SuppressWarnings("unchecked")
  private static void loseEntry(Object log, long ledger, long entry) {
    try {
      var open = ManagedLedgerImpl.class.getDeclaredMethod("getLedgerHandle", long.class);
      var field = ManagedLedgerImpl.class.getDeclaredField("ledgerCache");
      open.setAccessible(true);
      field.setAccessible(true);
      var sound = (CompletableFuture<ReadHandle>) open.invoke(log, ledger);
      Object cache = field.get(log);
      var put = cache.getClass().getMethod("put", long.class, Object.class);
      InvocationHandler handler =
          (proxy, method, given) -> {
            if (method.getName().equals("closeAsync")) {
              // The broker drops a handle that has failed, and would open a sound one.
              put.invoke(cache, ledger, CompletableFuture.completedFuture(proxy));
              return CompletableFuture.completedFuture(null);
            }
            long last = -1;
            if (method.getName().matches("read(Unconfirmed)?Async")) {
              last = (long) given[1];
            } else if (method.getName().startsWith("batchRead")) {
              last = (long) given[0] + (int) given[1] - 1;
            }
            return entry <= last && (long) given[0] <= entry
                ? CompletableFuture.failedFuture(new BKException.BKNoSuchEntryException())
                : method.invoke(sound.join(), given);
          };
      Class<?>[] types = {ReadHandle.class};
      Object damaged = Proxy.newProxyInstance(ReadHandle.class.getClassLoader(), types, handler);
      put.invoke(cache, ledger, sound.thenApply(opened -> damaged));
    } catch (ReflectiveOperationException error) {
      throw new IllegalStateException(error);
    }
  }

  @Override
  public void close() {}
}
