import java.net.InetSocketAddress;
import java.util.HashMap;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.servlet.ServletHolder;

/** The servlet of Iceberg's own REST fixture, on loopback. It takes a port, and then properties as name=value. */
class RestCatalog {
  public static void main(String[] arguments) throws Exception {
    var properties = new HashMap<String, String>();
    for (int at = 1; at < arguments.length; at++) {
      var pair = arguments[at].split("=", 2);
      properties.put(pair[0], pair[1]);
    }
    var catalog = new JdbcCatalog();
    catalog.initialize("rest", properties);
    var context = new ServletContextHandler();
    context.addServlet(new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(catalog))), "/*");
    var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
    server.setHandler(context);
    server.start();
  }
}
